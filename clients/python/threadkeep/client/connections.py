"""The two kinds of connection. They only carry out what `calls` decides."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Self

import grpc

from threadkeep.client.calls import Retries, Stream, identified, may_wait
from threadkeep.client.recording import AsyncRecording, Recording
from threadkeep.client.stubs import Stubs
from threadkeep.v1.run_service_pb2 import RecordStart

Target = str | grpc.Channel | grpc.aio.Channel
Token = str | Callable[[], str]

_OPTIONS = [
    ("grpc.keepalive_time_ms", 20_000),  # So that a dead connection is noticed, and resumed.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.max_receive_message_length", 32 * 2**20),  # For `GetMessage`.
]


class _Connection:
    _grpc: Any

    def __init__(
        self, target: Target, token: Token, tls: grpc.ChannelCredentials | None, timeout: float
    ) -> None:
        if not isinstance(target, str):
            self._channel: Any = target
        elif tls:
            self._channel = self._grpc.secure_channel(target, tls, _OPTIONS)
        else:
            self._channel = self._grpc.insecure_channel(target, _OPTIONS)
        self.stubs = Stubs(self._channel)
        self._token, self._timeout = token, timeout
        self._starts: set[asyncio.Task[Any]] = set()

    def _start(self, request: Any, retries: Retries | None = None) -> Any:
        timeout = None if retries is None or may_wait(request) else retries.left
        return self.stubs.method_for(request)(request, timeout=timeout, metadata=self._credential())

    def _start_recording(self, requests: Any, ticket: str) -> Any:
        metadata = (("threadkeep-ticket", ticket),) if ticket else self._credential()
        return self.stubs.runs.RecordRun(requests, metadata=metadata)

    def _credential(self) -> tuple[tuple[str, str], ...]:
        token = self._token() if callable(self._token) else self._token
        return (("authorization", f"Bearer {token}"),) if token else ()


class Connection(_Connection):
    _grpc = grpc

    def close(self) -> None:
        self._channel.close()

    def call(self, request: Any) -> Any:
        """The response, or for a stream a list of them all."""
        request, retries = identified(request), Retries(self._timeout)
        while True:
            began = time.monotonic()
            try:
                answer = self._start(request, retries)
                return list(answer) if isinstance(answer, Iterator) else answer
            except grpc.RpcError as error:
                retries = retries.after_call(request, began)
                time.sleep(retries.pause_after(error))

    def stream(self, request: Any) -> Generator[Any]:
        stream, retries = Stream(request), None
        while True:
            responses, began = self._start(stream.resume()), time.monotonic()
            try:
                for response in responses:
                    retries = None
                    yield stream.take(response)
                return
            except grpc.RpcError as error:
                retries = Retries.going_on(retries, began, self._timeout)
                time.sleep(stream.pause_after(error, retries))
            finally:
                responses.cancel()

    def record(self, start: RecordStart) -> Recording:
        return Recording(start, self._start_recording, self._timeout)


class AsyncConnection(_Connection):
    _grpc = grpc.aio

    async def close(self) -> None:
        if self._starts:  # A message that was sent and never awaited must not be lost.
            await asyncio.wait(self._starts)
        await self._channel.close()

    async def call(self, request: Any) -> Any:
        request, retries = identified(request), Retries(self._timeout)
        while True:
            began = time.monotonic()
            try:
                answer = self._start(request, retries)
                if isinstance(answer, grpc.aio.UnaryStreamCall):
                    return [response async for response in answer]
                return await answer
            except grpc.RpcError as error:
                retries = retries.after_call(request, began)
                await asyncio.sleep(retries.pause_after(error))

    async def stream(self, request: Any) -> AsyncGenerator[Any]:
        stream, retries = Stream(request), None
        while True:
            responses, began = self._start(stream.resume()), time.monotonic()
            try:
                async for response in responses:
                    retries = None
                    yield stream.take(response)
                return
            except grpc.RpcError as error:
                retries = Retries.going_on(retries, began, self._timeout)
                await asyncio.sleep(stream.pause_after(error, retries))
            finally:
                responses.cancel()

    def record(self, start: RecordStart) -> AsyncRecording:
        return AsyncRecording(start, self._start_recording, self._timeout)


class Started:
    """A stream whose request has been taken, or has been refused, by the time that it is made."""

    def __init__(self, connection: Connection, request: Any) -> None:
        self._rest = connection.stream(request)
        self._first = next(self._rest)

    def _first_response(self) -> Any:
        return self._first


class AsyncStarted:
    """A stream whose request is sent at once. Awaiting it waits until that has been taken."""

    def __init__(self, connection: AsyncConnection, request: Any) -> None:
        self._rest = rest = connection.stream(request)

        async def start() -> Any:
            return await anext(rest)

        self._first = asyncio.create_task(start())
        connection._starts.add(self._first)
        self._first.add_done_callback(connection._starts.discard)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._first_response().__await__()
        return self

    async def _first_response(self) -> Any:
        return await self._first
