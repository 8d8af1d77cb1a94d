"""The RPCs over the Connect protocol, for browsers and curl."""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.compression.gzip import GzipCompression
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from protobuf.wkt import Any as AnyMessage
from starlette.types import Message, Receive, Scope, Send

from threadkeep import limits
from threadkeep.api.handlers.methods import Method, error_info
from threadkeep.api.http.origin import base_url
from threadkeep.api.http.sse import UNBUFFERED
from threadkeep.errors import Error, invalid
from threadkeep.service import Service

# A misspelt field is refused, as grpcurl refuses it, rather than read as its default.
_CODECS = [google_protobuf_binary_codec(), google_protobuf_json_codec(ignore_unknown_fields=False)]
_EMPTY = {b"application/connect+proto": b"", b"application/connect+json": b"{}"}
# Requests may be compressed. Responses never are: compressing a token costs more than sending it.
_OFFERS = (b"accept-encoding", b"connect-accept-encoding", b"grpc-accept-encoding")
# The library tells a handler nothing of the path that the application is mounted at.
_BASE_URL: ContextVar[str] = ContextVar("base URL")


class _Gzip(GzipCompression):
    """Takes one gzip member. The library takes any number, in quadratic time."""

    def decompress(
        self, data: bytes | bytearray | memoryview, read_max_bytes: int | None = None
    ) -> bytes:
        inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        inflated = inflater.decompress(data, limits.REQUEST_BYTES + 1)
        if len(inflated) > limits.REQUEST_BYTES:
            raise _connect_error(limits.exceeded("The inflated request", limits.REQUEST_BYTES))
        if data and (inflater.unused_data or not inflater.eof):
            raise _connect_error(invalid("body", "expected one whole gzip stream"))
        return inflated


class _Application(ConnectASGIApplication[None]):
    @property
    def path(self) -> str:
        return "/"


class ConnectRoute:
    """One method as an ASGI application."""

    def __init__(self, method: Method, service: Service) -> None:
        self._method, self._service = method, service
        info = MethodInfo(
            name=method.name,
            service_name=method.service_name,
            input=method.request_type,
            output=method.response_type,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if method.is_stream else StreamType.UNARY,
        )
        endpoint: Any = (
            Endpoint.server_stream(info, self._stream)
            if method.is_stream
            else Endpoint.unary(info, self._call)
        )
        self._app: Any = _Application(
            service=None,
            endpoints=lambda _: {method.path: endpoint},
            read_max_bytes=limits.REQUEST_BYTES,
            compressions=[_Gzip()],
            codecs=_CODECS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [header for header in scope["headers"] if header[0] not in _OFFERS]
        _BASE_URL.set(base_url(scope, self._service.settings))
        scope = {**scope, "path": self._method.path, "root_path": "", "headers": headers}
        keeper: asyncio.Task[None] | None = None

        async def send_and_keep(message: Message) -> None:
            nonlocal keeper
            if message["type"] == "http.response.start" and self._method.is_stream:
                headers = dict(message["headers"])
                message["headers"] = [*message["headers"], *UNBUFFERED]
                if (empty := _EMPTY.get(headers.get(b"content-type", b""))) is not None:
                    keeper = asyncio.create_task(self._keep(send, empty), name="heartbeat")
            elif keeper and not message.get("more_body"):
                keeper.cancel()
            await send(message)

        try:
            await self._app(scope, receive, send_and_keep)
        finally:
            if keeper:
                keeper.cancel()

    async def _keep(self, send: Send, empty: bytes) -> None:
        """Connect has no comments, so the heartbeat is a response with no fields."""
        envelope = struct.pack(">BI", 0, len(empty)) + empty
        while True:
            await asyncio.sleep(self._service.settings.heartbeat)
            await send({"type": "http.response.body", "body": envelope, "more_body": True})

    async def _call(self, request: Any, context: RequestContext[Any, Any]) -> Any:
        try:
            return await self._method.call(
                self._service, request, context.request_headers, _BASE_URL.get()
            )
        except Error as error:
            raise _connect_error(error) from None

    async def _stream(self, request: Any, context: RequestContext[Any, Any]) -> AsyncIterator[Any]:
        responses = self._method.stream(
            self._service, request, context.request_headers, _BASE_URL.get()
        )
        try:
            async with aclosing(responses):
                async for response in responses:
                    yield response
        except Error as error:
            raise _connect_error(error) from None


def _connect_error(error: Error) -> ConnectError:
    info = error_info(error)
    type_url = f"type.googleapis.com/{info.DESCRIPTOR.full_name}"
    detail = AnyMessage(type_url=type_url, value=info.SerializeToString())
    return ConnectError(Code[error.grpc_code], error.message, [detail])
