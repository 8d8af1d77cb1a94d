"""Records a run whose answer the caller writes, and resumes it when the connection breaks."""

import asyncio
import json
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, Self
from uuid import uuid4

import grpc

from threadkeep.client.calls import Retries
from threadkeep.client.errors import Stopped
from threadkeep.client.values import run_failed
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.messages_pb2 import RunAgentInput
from threadkeep.v1.run_service_pb2 import (
    RecordEnd,
    RecordEnded,
    RecordRunRequest,
    RecordRunResponse,
    RecordStart,
)
from threadkeep.v1.threads_pb2 import RUN_STATUS_FAILED

# The server's `--reattach-timeout`, by default.
_REATTACH_SECONDS = 60


class _Recording:
    """Writing never waits. All that was written is kept, to be sent again after a break."""

    def __init__(self, start: RecordStart, call: Callable[[Any, str], Any], timeout: float) -> None:
        start.request_id, start.recorder_id = str(uuid4()), str(uuid4())
        self.run_id = ""
        # What an agent would have been sent. Its `messages` are the conversation.
        self.input = RunAgentInput()
        # Whether the run is over for a reason other than the end of its block.
        self.is_stopped = False
        # How it ended, once its block has been left.
        self.ended: RecordEnded | None = None
        self._start, self._call, self._timeout = start, call, timeout
        self._ticket, self._fragments = "", b""
        self._written: list[RecordRunRequest] = []
        self._outbox: Any = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._retries: Retries | None = None
        self._failure: Exception | None = None

    def write(self, text: str) -> None:
        """Add text to the answer. Raises `Stopped` once the run is over."""
        self._check()
        if text:
            self._add(RecordRunRequest(text=text))

    def emit(self, event: Event | Mapping[str, Any]) -> None:
        """Add any AG-UI event, as a message or as its JSON. Raises `Stopped` as `write` does."""
        self._check()
        if isinstance(event, Event):
            self._add(RecordRunRequest(events=[event]))
        else:
            self._add(RecordRunRequest(sse=f"data: {json.dumps(event)}\n\n".encode()))

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        if self.is_stopped or self.ended:
            raise Stopped

    def _add(self, request: RecordRunRequest) -> None:
        with self._lock:
            self._written.append(request)
            self._outbox.put_nowait(request)

    def _send_through(self, outbox: Any) -> None:
        """Give a new connection all that it has to send."""
        with self._lock:
            self._outbox, self._fragments = outbox, b""
            if not self._ticket:
                outbox.put_nowait(RecordRunRequest(start=self._start))
                return
            for request in self._written:
                outbox.put_nowait(request)
            if not (self._written and self._written[-1].HasField("end")):
                outbox.put_nowait(RecordRunRequest(caught_up=True))

    def _take(self, response: RecordRunResponse) -> bool:
        """Whether there is no more to wait for than the end of the run."""
        self._fragments += response.fragment.data
        if response.HasField("started"):
            self.input = response.started.input
            self.input.MergeFromString(self._fragments)
            self.run_id, self._ticket = response.started.run_id, response.started.ticket
        if self._ticket:  # Even an instance that has no database is worth waiting for.
            self._retries = None
        self.is_stopped |= response.stop
        if response.HasField("ended"):
            self.ended = response.ended
        return bool(self._ticket)

    def _pause_after(self, error: Exception) -> float:
        patience = max(self._timeout, _REATTACH_SECONDS) if self._ticket else self._timeout
        self._retries = self._retries or Retries(patience)
        return self._retries.pause_after(error, of_any_kind=bool(self._ticket))

    def _end(self, error: BaseException | None) -> None:
        # Only the kind of error, since viewers get the message.
        has_failed = error is not None and not isinstance(error, Stopped)
        message = f"The backend raised {type(error).__name__}." if has_failed else ""
        self._add(RecordRunRequest(end=RecordEnd(error=message, stopped=self.is_stopped)))

    def _outcome(self, error: BaseException | None) -> bool:
        """Whether to swallow the error."""
        if error is not None and not isinstance(error, Stopped):
            return False
        if self._failure:
            raise self._failure
        if self.ended and self.ended.status == RUN_STATUS_FAILED:
            raise run_failed(self.ended.error_code, self.ended.error_message)
        return True


class Recording(_Recording):
    """`with thread.record("Hi") as run: run.write("Hello")`"""

    def __enter__(self) -> Self:
        self._has_begun = threading.Event()
        self._talker = threading.Thread(target=self._talk, name="recording", daemon=True)
        self._talker.start()
        self._has_begun.wait()
        if self._failure:
            raise self._failure
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self._end(error)
        self._talker.join()
        return self._outcome(error)

    def _talk(self) -> None:
        try:
            while not self.ended:
                self._send_through(outbox := queue.SimpleQueue[Any]())
                call = self._call(iter(outbox.get, None), self._ticket)
                try:
                    for response in call:
                        if self._take(response):
                            self._has_begun.set()
                        if self.ended:
                            break
                except grpc.RpcError as error:
                    time.sleep(self._pause_after(error))
                finally:
                    outbox.put(None)
                    call.cancel()
        except Exception as failure:
            self._failure = failure
        finally:
            self._has_begun.set()


class AsyncRecording(_Recording):
    """`async with thread.record("Hi") as run: run.write("Hello")`"""

    async def __aenter__(self) -> Self:
        self._has_begun = asyncio.Event()
        self._talker = asyncio.create_task(self._talk(), name="recording")
        try:
            await self._has_begun.wait()
        except asyncio.CancelledError:
            self._talker.cancel()
            raise
        if self._failure:
            raise self._failure
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self._end(error)
        await self._talker
        return self._outcome(error)

    async def _talk(self) -> None:
        try:
            while not self.ended:
                self._send_through(outbox := asyncio.Queue[RecordRunRequest]())
                call = self._call(_all_from(outbox), self._ticket)
                try:
                    while not self.ended and (response := await call.read()):
                        if self._take(response):
                            self._has_begun.set()
                except grpc.RpcError as error:
                    await asyncio.sleep(self._pause_after(error))
                finally:
                    self._outbox = queue.SimpleQueue()
                    outbox.shutdown(immediate=True)
                    call.cancel()
        except Exception as failure:
            self._failure = failure
        finally:
            self._has_begun.set()


async def _all_from(outbox: asyncio.Queue[RecordRunRequest]) -> AsyncIterator[RecordRunRequest]:
    with suppress(asyncio.QueueShutDown):
        while True:
            yield await outbox.get()
