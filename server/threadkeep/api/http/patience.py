"""Closes the connections that keep the server waiting, for a head or for a response to be read.

Bodies have their deadline in `bodies`, which also holds where another server has the connections.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any

from threadkeep import limits
from threadkeep.api.http import upgrades

KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep theirs.
_MOST_PIPELINED = 32


class Patience:
    """The connections of one server that it waits for, with their deadlines, oldest first."""

    def __init__(self, seconds: float, most: int) -> None:
        self.seconds, self._most = seconds, most
        self.heads: dict[Protocol, float] = {}
        self.idle: dict[Protocol, float] = {}
        self.unread: dict[Protocol, float] = {}

    def wait(self, connection: Protocol, among: dict[Protocol, float], seconds: float) -> None:
        """Those with no request need no credential, so they must not take all of our sockets."""
        self.stop_waiting(connection)
        among[connection] = monotonic() + seconds
        if len(self.heads) + len(self.idle) > self._most:
            larger = self.heads if len(self.heads) > len(self.idle) else self.idle
            self._drop(next(iter(larger)))

    def stop_waiting(self, connection: Protocol) -> None:
        self.heads.pop(connection, None)
        self.idle.pop(connection, None)

    async def watch_forever(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.seconds / 4))
            now = monotonic()
            for connection in self.unread:
                if connection.has_read_more():
                    self.unread[connection] = now + self.seconds
            late = [each for each, at in self.unread.items() if at < now]
            for waiting in (self.heads, self.idle):
                late += [each for each, at in waiting.items() if at < now]
            for connection in late:
                if self.unread.get(connection, 0) < now:
                    self._drop(connection)

    def _drop(self, connection: Protocol) -> None:
        self.stop_waiting(connection)
        connection.transport.abort()


class Protocol(upgrades.Protocol):
    def __init__(self, patience: Patience, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._patience = patience
        # The requests that have yet to be answered.
        self._cycles: deque[Any] = deque()
        # What has come since the last head or piece of a body. The parser keeps it, with no limit.
        self._unparsed = 0
        self._unsent = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._patience.wait(self, self._patience.heads, self._patience.seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._patience.stop_waiting(self)
        self._patience.unread.pop(self, None)
        while self._cycles:  # uvicorn tells only the last, and a stream before it would never end.
            cycle = self._cycles.pop()
            cycle.disconnected = True
            cycle.message_event.set()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > limits.HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(limits.exceeded("The head", limits.HEAD_BYTES).message)
        elif len(self._cycles) > _MOST_PIPELINED:
            self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self in self._patience.idle:
            self._patience.wait(self, self._patience.heads, self._patience.seconds)

    def on_headers_complete(self) -> None:
        before = self.cycle
        super().on_headers_complete()
        self._unparsed = 0
        if self.cycle is not before:
            self._cycles.append(self.cycle)
            self._patience.stop_waiting(self)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        """The rest of a body that was refused is thrown away, for as long as it may be idle."""
        super().on_response_complete()
        if self._cycles:
            self._cycles.popleft()
            if not self._cycles:
                self._patience.wait(self, self._patience.idle, KEEP_ALIVE_SECONDS)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._patience.unread[self] = monotonic() + self._patience.seconds
        self._unsent = self.transport.get_write_buffer_size()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._patience.unread.pop(self, None)

    def has_read_more(self) -> bool:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        return self._unsent < before
