"""Hands on a response's events in the same iteration of the loop that reads them from the socket.

Waking a task for each token, as `await response.content.read()` does, costs more than folding it.
"""

import asyncio
from typing import cast

import aiohttp

from threadkeep.agents import Hear, Pause
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.sse import SseReader

_FIRST_READS = 4  # The first tokens do not wait in line.
_LONG_READ = 2**16


class Pump(asyncio.Protocol):
    """Stands before aiohttp's own protocol, which still parses, and empties its buffer."""

    def __init__(self, response: aiohttp.ClientResponse, hear: Hear, pacer: Pacer) -> None:
        self._content, self._hear, self._pacer = response.content, hear, pacer
        self._reader, self._reads, self._taken = SseReader(), 0, 0
        self._halted: asyncio.Future[Pause | None] = asyncio.Future()
        self._transport = response.connection and response.connection.transport
        if self._transport:
            self._parser = cast(asyncio.Protocol, self._transport.get_protocol())
            self._transport.set_protocol(self)
            self._content.on_eof(self._step_aside)

    async def run(self) -> None:
        self._take()
        while pause := await self._halted:
            await pause()  # aiohttp buffers meanwhile, and stops reading once it is full.
            self._halted = asyncio.Future()
            self._take()
        if pause := self._hear(self._reader.close()):
            await pause()

    def data_received(self, data: bytes) -> None:
        self._parser.data_received(data)
        self._take()
        self._reads += 1
        # While halted, it is for aiohttp alone to pause and resume.
        if self._transport and not self._halted.done():
            if len(data) > _LONG_READ:
                self._pacer.was_read_at_length(self._transport)
            elif self._reads > _FIRST_READS:
                self._pacer.was_read(self._transport)

    def eof_received(self) -> bool | None:
        return self._parser.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser.connection_lost(exc)
        self._take()

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._parser.resume_writing()

    def _take(self) -> None:
        if self._halted.done():
            return
        content = self._content
        try:
            while chunk := content.read_nowait():
                self._taken += len(chunk)
                if pause := self._hear(self._reader.feed(chunk)):
                    self._halted.set_result(pause)
                    return
                if self._taken == content.total_bytes:  # Asking for more would cost as much again.
                    break
        except Exception as error:
            self._halted.set_exception(error)
        else:
            if not self._transport and content.at_eof():
                self._halted.set_result(None)

    def _step_aside(self) -> None:
        """The connection goes back to the pool, and is no longer this run's."""
        transport, self._transport = self._transport, None
        if transport and not transport.is_closing():
            transport.set_protocol(self._parser)
