"""The RPCs over the Connect protocol, for browsers and curl."""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from connectrpc.code import Code
from connectrpc.codec import Codec
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.compression.gzip import GzipCompression
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from protobuf.wkt import Any as AnyMessage
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from threadkeep import limits
from threadkeep.api.handlers.decoding import Encoded
from threadkeep.api.handlers.methods import Method, error_info
from threadkeep.api.http.bodies import read_body, send_through
from threadkeep.api.http.origin import base_url
from threadkeep.api.http.sse import UNBUFFERED
from threadkeep.errors import Error, forget_frames, invalid
from threadkeep.service import Service, Visit

_EMPTY = {b"application/connect+proto": b"", b"application/connect+json": b"{}"}
# Requests may be compressed. Responses never are: compressing a token costs more than sending it.
_OFFERS = (b"accept-encoding", b"connect-accept-encoding", b"grpc-accept-encoding")
_ENVELOPE = struct.Struct(">BI")


class _Later:
    """A codec that leaves requests as they came, to be counted before they are decoded."""

    def __init__(self, codec: Codec[Any, Any]) -> None:
        self.name, self.encode = codec.name, codec.encode

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Encoded:
        return Encoded(bytes(data), is_json=self.name() == "json")


_CODECS: list[Any] = [_Later(google_protobuf_binary_codec()), _Later(google_protobuf_json_codec())]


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


class _Exchange:
    """One request, which is admitted when the library first asks for its body.

    The library then reports a refusal in the form that the caller's protocol has.
    """

    def __init__(self, method: Method, service: Service, scope: Scope, receive: Receive) -> None:
        self._method, self._service, self._receive = method, service, receive
        self._headers = Headers(scope=scope)
        self.base_url = base_url(scope, service.settings)
        self.visit: Visit | None = None
        self.retry_headers: dict[str, str] = {}
        self.failure: Exception | None = None

    async def receive(self) -> Message:
        if self.visit:
            return await self._receive()
        service, framing = self._service, _ENVELOPE.size * self._method.is_stream
        try:
            with service.admitting(self._method.name, self._headers):
                self.visit = visit = await service.admit(self._headers)
                seconds = service.settings.client_timeout
                body = await read_body(
                    self._headers, self._receive, visit, seconds, framing=framing
                )
                await visit.take_turn()
        except Error as error:
            raise self.refusal(error) from None
        return {"type": "http.request", "body": body}

    def admitted(self, encoded: Encoded) -> Visit:
        assert self.visit
        self.visit.hold_request(len(encoded.data))  # It may have been compressed.
        return self.visit

    def refusal(self, error: Error) -> ConnectError:
        self.retry_headers = error.retry_headers
        return _connect_error(error)


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


class _Failures:
    """An interceptor that hears of every failure, the library's own among them."""

    async def on_start(self, context: RequestContext[Any, Any]) -> _Exchange:
        return _exchange.get()

    async def on_end(
        self, exchange: _Exchange, context: RequestContext[Any, Any], error: Exception | None, /
    ) -> None:
        exchange.failure = error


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
            interceptors=[_Failures()],
            compressions=[_Gzip()],
            codecs=_CODECS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [header for header in scope["headers"] if header[0] not in _OFFERS]
        scope = {**scope, "path": self._method.path, "root_path": "", "headers": headers}
        keeper: asyncio.Task[None] | None = None
        exchange = _Exchange(self._method, self._service, scope, receive)
        token = _exchange.set(exchange)

        async def send_and_keep(message: Message) -> None:
            nonlocal keeper
            if exchange.retry_headers and message["type"] == "http.response.start":
                message["headers"] += Headers(exchange.retry_headers).raw
            if message["type"] == "http.response.start" and self._method.is_stream:
                headers = dict(message["headers"])
                message["headers"] = [*message["headers"], *UNBUFFERED]
                if (empty := _EMPTY.get(headers.get(b"content-type", b""))) is not None:
                    keeper = asyncio.create_task(self._keep(send, empty), name="heartbeat")
            elif keeper and not message.get("more_body"):
                keeper.cancel()
            await send_through(send, message)

        try:
            await self._app(scope, exchange.receive, send_and_keep)
        finally:
            _exchange.reset(token)
            if isinstance(exchange.failure, ConnectError):
                forget_frames(exchange.failure)
            if exchange.visit:
                exchange.visit.close()
            if keeper:
                keeper.cancel()

    async def _keep(self, send: Send, empty: bytes) -> None:
        """Connect has no comments, so the heartbeat is a response with no fields."""
        envelope = _ENVELOPE.pack(0, len(empty)) + empty
        while True:
            await asyncio.sleep(self._service.settings.heartbeat)
            await send({"type": "http.response.body", "body": envelope, "more_body": True})

    async def _call(self, encoded: Any, context: RequestContext[Any, Any]) -> Any:
        exchange, headers = _exchange.get(), context.request_headers
        try:
            visit = exchange.admitted(encoded)
            return await self._method.call(
                self._service, visit, encoded, headers, exchange.base_url
            )
        except Error as error:
            raise exchange.refusal(error) from None

    async def _stream(self, encoded: Any, context: RequestContext[Any, Any]) -> AsyncIterator[Any]:
        exchange, headers = _exchange.get(), context.request_headers
        try:
            responses = self._method.stream(
                self._service, exchange.admitted(encoded), encoded, headers, exchange.base_url
            )
            async with aclosing(responses):
                async for response in responses:
                    yield response
        except Error as error:
            raise exchange.refusal(error) from None


def _connect_error(error: Error) -> ConnectError:
    info = error_info(error)
    type_url = f"type.googleapis.com/{info.DESCRIPTOR.full_name}"
    detail = AnyMessage(type_url=type_url, value=info.SerializeToString())
    return ConnectError(Code[error.grpc_code], error.message, [detail])
