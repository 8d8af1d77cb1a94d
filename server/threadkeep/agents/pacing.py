"""Keeps the turns of the event loop short when it can no longer keep up with its tokens.

A start or a command takes dozens of turns, so it would crawl if each turn read every stream.
Streams wait in line instead. Their tokens gather in the sockets meanwhile, and cost less in bulk.
"""

import asyncio
from collections import deque

STREAMS_A_TURN = 16


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._line: deque[asyncio.ReadTransport] = deque()
        # How many streams have been read in this turn, or None if no next one has been asked for.
        self._reads: int | None = None

    def was_read(self, transport: asyncio.ReadTransport) -> None:
        if self._reads is None:
            self._reads = 0
            self._loop.call_soon(self._next_turn)
        self._reads += 1
        if self._line or self._reads > 2 * STREAMS_A_TURN:
            transport.pause_reading()
            self._line.append(transport)

    def _next_turn(self) -> None:
        for _ in range(min(STREAMS_A_TURN, len(self._line))):
            if not (transport := self._line.popleft()).is_closing():
                transport.resume_reading()
        self._reads = 0 if self._line else None
        if self._line:
            self._loop.call_soon(self._next_turn)
