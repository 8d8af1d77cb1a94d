"""The gRPC server, with health and reflection."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from threadkeep import limits
from threadkeep.api.grpc import wakeups
from threadkeep.api.grpc.reading import read_message
from threadkeep.api.grpc.reflection import add_reflection
from threadkeep.api.handlers import record_run
from threadkeep.api.handlers.decoding import Encoded
from threadkeep.api.handlers.methods import METHODS, SERVICE_NAMES, Method, error_info
from threadkeep.api.sockets import share_of_files
from threadkeep.errors import Error, SetupError, forget_frames
from threadkeep.service import Service, Visit
from threadkeep.settings import Address, Settings
from threadkeep.tasks import Tasks
from threadkeep.v1 import run_service_pb2

Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = {
    "grpc.so_reuseport": 0,  # Or a second server would share the port without a word.
    "grpc.max_receive_message_length": limits.REQUEST_BYTES,
    # Or a call's window would grow, and let in megabytes before its caller is known.
    "grpc.http2.bdp_probe": 0,
    "grpc.max_connection_idle_ms": 300_000,
    # Find dead viewers, keep proxies from dropping quiet streams, and let clients do the same.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
    "grpc.http2.max_ping_strikes": 0,
}
_HEALTH_SECONDS = 0.1
# By then a load balancer has seen that the instance is not ready.
_UNLISTED_SECONDS = 10
_FOREVER_SECONDS = 10**8
_RUN_SERVICE = run_service_pb2.DESCRIPTOR.services_by_name["RunService"].full_name


@asynccontextmanager
async def serve_grpc(service: Service, http: Address) -> AsyncIterator[Address]:
    checker = health.aio.HealthServicer()
    make = partial(_make_server, service, checker, _base_url(service.settings, http))
    server, address = make(service.settings.grpc, {})
    service.keep_running(partial(_report_health, service, checker), "health")
    await server.start()
    servers, tasks = [server], Tasks()
    tasks.spawn(_shed_connections(service, servers, partial(make, address), tasks), "gRPC")
    try:
        yield address
    finally:
        await asyncio.gather(*(each.stop(grace=1) for each in servers))
        await tasks.finish()


def _make_server(
    service: Service, checker: Any, base_url: str, address: Address, more: dict[str, int]
) -> tuple[grpc.aio.Server, Address]:
    settings = service.settings
    options = _OPTIONS | {
        "grpc.server_handshake_timeout_ms": round(settings.client_timeout * 1000),
        "grpc.max_allowed_incoming_connections": share_of_files(1 / 2),
    }
    with wakeups.read_in_bulk():
        server = grpc.aio.server(options=list((options | more).items()))
    for name in SERVICE_NAMES:
        handlers = {
            m.name: _handler(m, service, base_url) for m in METHODS if m.service_name == name
        }
        if name == _RUN_SERVICE:
            handlers[record_run.NAME] = _recorder(service, base_url)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    add_reflection(server, [*SERVICE_NAMES, health.SERVICE_NAME])
    try:
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            port = server.add_secure_port(str(address), grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(str(address))
    except RuntimeError:
        raise SetupError(f"--grpc: cannot listen on {address}. Is it in use?") from None
    return server, address._replace(port=port)


async def _shed_connections(
    service: Service,
    servers: list[grpc.aio.Server],
    make: Callable[[dict[str, int]], tuple[grpc.aio.Server, Address]],
    tasks: Tasks,
) -> None:
    """In a long drain, have clients connect anew, so that a load balancer can send them elsewhere.

    Only stopping a server tells them to. Its streams go on, and a new server takes its port.
    """
    while not service.is_draining:  # noqa: ASYNC110
        await asyncio.sleep(1)
    await asyncio.sleep(_UNLISTED_SECONDS)
    tasks.spawn(servers[0].stop(grace=_FOREVER_SECONDS), "gRPC")
    while len(servers) == 1:
        await asyncio.sleep(0.005)
        with suppress(SetupError):
            servers.append(make({"grpc.max_connection_age_ms": _UNLISTED_SECONDS * 1000})[0])
    await servers[1].start()


def _base_url(settings: Settings, http: Address) -> str:
    """A call says nothing of where its caller reaches the HTTP routes."""
    if http.host in ("0.0.0.0", "::"):
        http = http._replace(host=socket.gethostname())
    own = f"{'https' if settings.tls_cert else 'http'}://{http}{settings.base_path.rstrip('/')}"
    return settings.public_url or own


def _handler(method: Method, service: Service, base_url: str) -> grpc.RpcMethodHandler[Any, Any]:
    """To grpcio each method takes a stream, or it would read the request before anyone is asked."""

    async def admit(context: Context) -> tuple[Visit, Encoded, dict[str, str]]:
        with service.admitting(method.name, headers := _headers(context)):
            visit = await service.admit(headers)
            # The task goes on after the handler, until the caller has taken the response.
            task = asyncio.current_task()
            assert task
            task.add_done_callback(lambda _: visit.close())
            data = await read_message(context, visit, service.settings.client_timeout)
            await visit.take_turn()
        return visit, Encoded(data), headers

    async def call(_: object, context: Context) -> Message:
        try:
            return await method.call(service, *await admit(context), base_url)
        except Error as error:
            await _abort(context, error)

    async def stream(_: object, context: Context) -> None:
        try:
            await _write_all(context, method.stream(service, *await admit(context), base_url))
        except Error as error:
            await _abort(context, error)

    encode = method.response_type.SerializeToString
    if method.is_stream:
        return grpc.stream_stream_rpc_method_handler(stream, None, encode)
    return grpc.stream_unary_rpc_method_handler(call, None, encode)


def _recorder(service: Service, base_url: str) -> grpc.RpcMethodHandler[Any, Any]:
    async def record(_: object, context: Context) -> None:
        async def read() -> bytes | None:
            with suppress(grpc.aio.BaseError):
                return data if isinstance(data := await context.read(), bytes) else None
            return None

        try:
            responses = record_run.record_run(service, _headers(context), read, base_url)
            await _write_all(context, responses)
        except Error as error:
            await _abort(context, error)

    def encode(fields: dict[str, Any]) -> bytes:
        return run_service_pb2.RecordRunResponse(**fields).SerializeToString()

    return grpc.stream_stream_rpc_method_handler(record, None, encode)


async def _write_all(context: Context, responses: AsyncGenerator[Any]) -> None:
    try:
        async with aclosing(responses):
            async for response in responses:
                await context.write(response)
    except grpc.aio.InternalError:
        # The caller has left. grpcio logs that as an error if a write is the first to tell.
        raise asyncio.CancelledError from None


def _headers(context: Context) -> dict[str, str]:
    metadata = context.invocation_metadata() or ()
    return {name: value for name, value in metadata if isinstance(value, str)}


async def _abort(context: Context, error: Error) -> NoReturn:
    forget_frames(error)
    status = Status(code=grpc.StatusCode[error.grpc_code].value[0], message=error.message)
    status.details.add().Pack(error_info(error))
    rich = rpc_status.to_status(status)
    trailers = (*rich.trailing_metadata, *error.retry_headers.items())
    await context.abort(rich.code, rich.details, trailers)


async def _report_health(service: Service, checker: Any) -> None:
    reported = None
    while True:
        if (is_ready := service.is_ready) != reported:
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *SERVICE_NAMES):
                await checker.set(name, statuses.SERVING if is_ready else statuses.NOT_SERVING)
            reported = is_ready
        await asyncio.sleep(_HEALTH_SECONDS)
