"""Every RPC with one request, found from the descriptors and tied to the handler of its name."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, aclosing
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import ErrorInfo

from threadkeep.api.handlers import (
    admin_service,
    file_service,
    history_service,
    queue_service,
    run_service,
)
from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.decoding import Encoded, decode
from threadkeep.errors import Error, internal_errors
from threadkeep.limits import SMALL_BYTES
from threadkeep.service import Service, Visit
from threadkeep.v1 import (
    admin_service_pb2,
    errors_pb2,
    file_service_pb2,
    history_service_pb2,
    queue_service_pb2,
    run_service_pb2,
)

# Reflection lists only the files that are loaded, and no service imports this one.
ERROR_REASON = errors_pb2.ErrorReason


class Method:
    """Calls a handler. Whatever goes wrong, it raises `Error`."""

    def __init__(self, descriptor: MethodDescriptor, handlers: object) -> None:
        self.name: str = descriptor.name
        self.service_name: str = descriptor.containing_service.full_name
        self.path = f"/{self.service_name}/{self.name}"
        self.is_stream: bool = descriptor.server_streaming
        self.request_type = GetMessageClass(descriptor.input_type)
        self.response_type = GetMessageClass(descriptor.output_type)
        self._handle = getattr(handlers, re.sub(r"\B([A-Z])", r"_\1", self.name).lower())

    async def call(
        self,
        service: Service,
        visit: Visit,
        encoded: Encoded,
        headers: Mapping[str, str],
        base_url: str,
    ) -> Message:
        with service.handling(self.name, headers):
            request = await decode(encoded, self.request_type)
            call = Call.of(service, visit, request, headers, base_url)
            response = self.response_type(**await self._handle(call))
            visit.answered()
            visit.hold_response(response.ByteSize())
            return response

    async def stream(
        self,
        service: Service,
        visit: Visit,
        encoded: Encoded,
        headers: Mapping[str, str],
        base_url: str,
    ) -> AsyncGenerator[Message]:
        with internal_errors(self.name), ExitStack() as waiting:
            waiting.enter_context(service.handling(self.name, headers))
            waiting.callback(visit.answered)
            request = await decode(encoded, self.request_type)
            call = Call.of(service, visit, request, headers, base_url)
            with service.viewing(call.caller):
                async with aclosing(self._handle(call)) as results:
                    async for fields in results:
                        response = self.response_type(**fields)
                        size = response.ByteSize()
                        if is_large := size > SMALL_BYTES:
                            visit.hold_response(size)
                        waiting.close()
                        yield response
                        if is_large:
                            visit.hold_response(0)


METHODS = [
    Method(method, handlers)
    for module, handlers in (
        (run_service_pb2, run_service),
        (history_service_pb2, history_service),
        (queue_service_pb2, queue_service),
        (file_service_pb2, file_service),
        (admin_service_pb2, admin_service),
    )
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if not method.client_streaming  # That is `RecordRun`, which only gRPC serves.
]
SERVICE_NAMES = list(dict.fromkeys(method.service_name for method in METHODS))


def error_info(error: Error) -> Any:
    return ErrorInfo(reason=error.reason.name, domain="threadkeep", metadata=error.details)
