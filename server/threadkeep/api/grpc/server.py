"""The gRPC server, with health and reflection."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from grpc_status import rpc_status

from threadkeep import limits
from threadkeep.api.grpc import wakeups
from threadkeep.api.handlers.methods import METHODS, SERVICE_NAMES, Method, error_info
from threadkeep.errors import Error, SetupError
from threadkeep.service import Service
from threadkeep.settings import Address, Settings

Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = {
    "grpc.so_reuseport": 0,  # Or a second server would share the port without a word.
    "grpc.max_receive_message_length": limits.REQUEST_BYTES,
    # Find dead viewers, keep proxies from dropping quiet streams, and let clients do the same.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
    "grpc.http2.max_ping_strikes": 0,
}
_HEALTH_SECONDS = 0.1


@asynccontextmanager
async def serve_grpc(service: Service, http: Address) -> AsyncIterator[Address]:
    base_url = _base_url(service.settings, http)
    with wakeups.read_in_bulk():
        server = grpc.aio.server(options=list(_OPTIONS.items()))
    for name in SERVICE_NAMES:
        handlers = {
            m.name: _handler(m, service, base_url) for m in METHODS if m.service_name == name
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    checker = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    listed = [*SERVICE_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(listed, server)

    settings, address = service.settings, service.settings.grpc
    try:
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            port = server.add_secure_port(str(address), grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(str(address))
    except RuntimeError:
        raise SetupError(f"--grpc: cannot listen on {address}. Is it in use?") from None
    service.keep_running(partial(_report_health, service, checker), "health")
    await server.start()
    try:
        yield address._replace(port=port)
    finally:
        await server.stop(grace=1)


def _base_url(settings: Settings, http: Address) -> str:
    """A call says nothing of where its caller reaches the HTTP routes."""
    if http.host in ("0.0.0.0", "::"):
        http = http._replace(host=socket.gethostname())
    own = f"{'https' if settings.tls_cert else 'http'}://{http}{settings.base_path.rstrip('/')}"
    return settings.public_url or own


def _handler(method: Method, service: Service, base_url: str) -> "grpc.RpcMethodHandler[Any, Any]":
    async def call(request: Message, context: Context) -> Message:
        try:
            return await method.call(service, request, _headers(context), base_url)
        except Error as error:
            await _abort(context, error)

    async def stream(request: Message, context: Context) -> None:
        try:
            responses = method.stream(service, request, _headers(context), base_url)
            async with aclosing(responses):
                async for response in responses:
                    await context.write(response)
        except Error as error:
            await _abort(context, error)
        except grpc.aio.InternalError:
            # The viewer has left. grpcio logs that as an error if a write is the first to tell.
            raise asyncio.CancelledError from None

    codecs = method.request_type.FromString, method.response_type.SerializeToString
    if method.is_stream:
        return grpc.unary_stream_rpc_method_handler(stream, *codecs)
    return grpc.unary_unary_rpc_method_handler(call, *codecs)


def _headers(context: Context) -> dict[str, str]:
    metadata = context.invocation_metadata() or ()
    return {name: value for name, value in metadata if isinstance(value, str)}


async def _abort(context: Context, error: Error) -> NoReturn:
    status = Status(code=grpc.StatusCode[error.grpc_code].value[0], message=error.message)
    status.details.add().Pack(error_info(error))
    rich = rpc_status.to_status(status)
    await context.abort(rich.code, rich.details, rich.trailing_metadata)


async def _report_health(service: Service, checker: Any) -> None:
    reported = None
    while True:
        if (is_ready := service.is_ready) != reported:
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *SERVICE_NAMES):
                await checker.set(name, statuses.SERVING if is_ready else statuses.NOT_SERVING)
            reported = is_ready
        await asyncio.sleep(_HEALTH_SECONDS)
