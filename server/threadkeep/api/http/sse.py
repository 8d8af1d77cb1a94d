"""Sends frames as Server-Sent Events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from threadkeep.agui import codec
from threadkeep.agui.events import run_error
from threadkeep.api.http.bodies import visit_of
from threadkeep.api.http.shortcut import WRITE_NOW, WriteNow
from threadkeep.errors import Error, internal_errors
from threadkeep.limits import SMALL_BYTES
from threadkeep.service import Frame, SendFrame

# These keep proxies, nginx among them, from compressing a stream or holding it back.
UNBUFFERED = [(b"cache-control", b"no-store, no-transform"), (b"x-accel-buffering", b"no")]
# More than an event's share of prefixes and cursor.
_FRAMING = 128


class Wire:
    """Writes frames for one request."""

    def __init__(self, request: Request) -> None:
        self._with_cursors = "cursor" in request.query_params
        self._write_now: WriteNow | None = request.scope.get(WRITE_NOW)
        self._visit = visit_of(request)

    @property
    def send_now(self) -> SendFrame | None:
        """None where the server has no shortcut, so that no frame is made only to be refused."""
        write, encode, answered = self._write_now, self.encode, self._visit.answered
        if not write:
            return None

        def send_now(frame: Frame) -> bool:
            answered()
            # A large one goes the long way, where it is counted until it has been read.
            return len(data := encode(frame)) <= SMALL_BYTES and write(data)

        return send_now

    def make_room(self, frame: Frame) -> None:
        """Raises `Error` now, while there can still be a status, if sending the frame would."""
        self._visit.hold_response(sum(map(len, frame.events)) + _FRAMING * len(frame.events))

    def encode(self, frame: Frame) -> bytes:
        if not frame.events:
            return b": queued %b\n\n" % codec.encode(frame.item_id) if frame.item_id else b""
        if not self._with_cursors:
            return _encode(frame.events)
        fresh, cursor = b": fresh\n\n" * frame.is_fresh, str(frame.cursor or "").encode()
        return b"%b%bid: %b\n\n" % (fresh, _encode(frame.events), cursor)


class EventStream(Response):
    """An error after the stream has begun becomes its last event. `place` is closed with it."""

    def __init__(
        self,
        frames: AsyncGenerator[Frame],
        wire: Wire,
        heartbeat: float,
        place: ExitStack,
        first: Frame | None = None,
    ):
        self._frames, self._heartbeat, self._first = frames, heartbeat, first
        self._place, self._encode = place, wire.encode

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream"), *UNBUFFERED]
        if self._first and self._first.is_last:
            with self._place:
                await self._frames.aclose()
                body = self._encode(self._first)
                headers.append((b"content-length", b"%d" % len(body)))
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": body})
            return
        with self._place, suppress(TimeoutError):
            async with asyncio.timeout(None) as connection, aclosing(self._frames):
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                keeper = asyncio.create_task(
                    self._keep(receive, send, connection), name="heartbeat"
                )
                try:
                    last = await self._send_frames(scope, send)
                finally:
                    keeper.cancel()
                await send({"type": "http.response.body", "body": last})

    async def _send_frames(self, scope: Scope, send: Send) -> bytes:
        try:
            with internal_errors(scope["path"]):
                if self._first:
                    await send(_chunk(self._encode(self._first)))
                    self._first = None
                async for frame in self._frames:
                    data = self._encode(frame)
                    if frame.is_last and len(data) <= SMALL_BYTES:
                        return data  # It shares a write with the end of the body.
                    await send(_chunk(data))
        except Error as error:
            return _encode([codec.encode(run_error(error.reason.name, error.message))])
        return b""

    async def _keep(self, receive: Receive, send: Send, connection: asyncio.Timeout) -> None:
        """Send heartbeats until the viewer leaves, and then end the stream."""
        while True:
            try:
                async with asyncio.timeout(self._heartbeat):
                    if (await receive())["type"] == "http.disconnect":
                        connection.reschedule(0)
                        return
            except TimeoutError:
                await send(_chunk(b": heartbeat\n\n"))


def _encode(events: list[bytes]) -> bytes:
    if len(events) == 1:
        return b"data: %b\n\n" % events[0]
    return b"".join([part for event in events for part in (b"data: ", event, b"\n\n")])


def _chunk(body: bytes) -> dict[str, object]:
    return {"type": "http.response.body", "body": body, "more_body": True}
