"""Reflection, under both of its names. grpcio has only v1alpha, which v1 is a renaming of."""

from collections.abc import Sequence
from functools import cache

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha import reflection, reflection_pb2

_OLD, _NEW = "v1alpha", "v1"


def add_reflection(server: grpc.aio.Server, services: Sequence[str]) -> None:
    names = [_describe_v1(), reflection.SERVICE_NAME]
    servicer = reflection.aio.ReflectionServicer([*services, *names])
    handler = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    methods = {"ServerReflectionInfo": handler}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(n, methods) for n in names]
    )


@cache
def _describe_v1() -> str:
    """So that reflection can describe all that it lists. Gives the service's name."""
    file = FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package = file.name.replace(_OLD, _NEW), file.package.replace(_OLD, _NEW)
    for field in (field for message in file.message_type for field in message.field):
        if field.type_name:
            field.type_name = field.type_name.replace(_OLD, _NEW)
    for method in file.service[0].method:
        method.input_type = method.input_type.replace(_OLD, _NEW)
        method.output_type = method.output_type.replace(_OLD, _NEW)
    descriptor_pool.Default().Add(file)
    return reflection.SERVICE_NAME.replace(_OLD, _NEW)
