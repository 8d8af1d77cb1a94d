"""The two clients. They only carry out what `calls` decides."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from operator import attrgetter
from typing import Any, Self

import grpc

from threadkeep.client.calls import Call, Pages, Retries, Stream
from threadkeep.client.methods import Async, Blocking, many
from threadkeep.client.recording import AsyncRecording, Recording
from threadkeep.client.stubs import Stubs
from threadkeep.client.threads import AsyncThread, Thread
from threadkeep.v1 import threads_pb2
from threadkeep.v1.history_service_pb2 import ListThreadsRequest
from threadkeep.v1.run_service_pb2 import RecordStart

_OPTIONS = [
    ("grpc.keepalive_time_ms", 20_000),  # So that a dead connection is noticed, and resumed.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
]


class _Client:
    _grpc: Any

    def __init__(
        self,
        target: str | grpc.Channel | grpc.aio.Channel = "127.0.0.1:50051",
        *,
        token: str | Callable[[], str] = "",
        app: str = "",
        user_id: str = "",
        tls: grpc.ChannelCredentials | None = None,
        timeout: float = 30,
    ) -> None:
        """`timeout` is the seconds that a call has in all, and a dropped stream to come back."""
        if not isinstance(target, str):
            self._channel: Any = target
        elif tls:
            self._channel = self._grpc.secure_channel(target, tls, _OPTIONS)
        else:
            self._channel = self._grpc.insecure_channel(target, _OPTIONS)
        self.stubs = Stubs(self._channel)
        self._token, self._timeout = token, timeout
        self._app, self._user_id = app, user_id

    @many
    def threads(self, *, user_id: str = "", page_size: int = 0) -> Pages[threads_pb2.Thread]:
        """Yield a user's threads, the one that was last active first."""
        user_id = user_id or self._user_id
        request = ListThreadsRequest(app=self._app, user_id=user_id, page_size=page_size)
        return Pages(request, attrgetter("threads"))

    def _drive(self, call: Call[Any] | Pages[Any] | Stream[Any] | RecordStart) -> Any:
        drivers = {Call: "_call", Pages: "_pages", Stream: "_stream", RecordStart: "_record"}
        return getattr(self, drivers[type(call)])(call)

    def _start(self, request: Any, timeout: float | None) -> Any:
        return self.stubs.method_for(request)(request, timeout=timeout, metadata=self._credential())

    def _start_recording(self, requests: Any, ticket: str) -> Any:
        metadata = (("threadkeep-ticket", ticket),) if ticket else self._credential()
        return self.stubs.runs.RecordRun(requests, metadata=metadata)

    def _credential(self) -> tuple[tuple[str, str], ...]:
        token = self._token() if callable(self._token) else self._token
        return (("authorization", f"Bearer {token}"),) if token else ()


class Client(_Client, Blocking):
    _grpc = grpc

    def thread(self, thread_id: str, *, user_id: str = "") -> Thread:
        return Thread(self._drive, thread_id, self._app, user_id or self._user_id)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Call[Any]) -> Any:
        retries = Retries(self._timeout)
        while True:
            try:
                answer = self._start(call.request, retries.left)
                return call.result(*answer) if isinstance(answer, Iterator) else call.result(answer)
            except grpc.RpcError as error:
                time.sleep(retries.pause_after(error))

    def _record(self, start: RecordStart) -> Recording:
        return Recording(start, self._start_recording, self._timeout)

    def _pages(self, pages: Pages[Any]) -> Iterator[Any]:
        while True:
            yield from self._call(Call(pages.request, pages.take))
            if not pages.request.page_token:
                return

    def _stream(self, stream: Stream[Any]) -> Iterator[Any]:
        retries = None
        while True:
            responses, began = self._start(stream.resume(), None), time.monotonic()
            try:
                for response in responses:
                    retries = None
                    yield from stream.take(response)
                return
            except grpc.RpcError as error:
                retries = Retries.going_on(retries, began, self._timeout)
                time.sleep(retries.pause_after(error))
            finally:
                responses.cancel()


class AsyncClient(_Client, Async):
    _grpc = grpc.aio

    def thread(self, thread_id: str, *, user_id: str = "") -> AsyncThread:
        return AsyncThread(self._drive, thread_id, self._app, user_id or self._user_id)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, call: Call[Any]) -> Any:
        retries = Retries(self._timeout)
        while True:
            try:
                answer = self._start(call.request, retries.left)
                if isinstance(answer, grpc.aio.UnaryStreamCall):
                    return call.result(*[response async for response in answer])
                return call.result(await answer)
            except grpc.RpcError as error:
                await asyncio.sleep(retries.pause_after(error))

    def _record(self, start: RecordStart) -> AsyncRecording:
        return AsyncRecording(start, self._start_recording, self._timeout)

    async def _pages(self, pages: Pages[Any]) -> AsyncIterator[Any]:
        while True:
            for item in await self._call(Call(pages.request, pages.take)):
                yield item
            if not pages.request.page_token:
                return

    async def _stream(self, stream: Stream[Any]) -> AsyncIterator[Any]:
        retries = None
        while True:
            responses, began = self._start(stream.resume(), None), time.monotonic()
            try:
                async for response in responses:
                    retries = None
                    for item in stream.take(response):
                        yield item
                return
            except grpc.RpcError as error:
                retries = Retries.going_on(retries, began, self._timeout)
                await asyncio.sleep(retries.pause_after(error))
            finally:
                responses.cancel()
