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
        # Counts on through turns, since asking to hear of each would cost a poll for each.
        self._reads = 0

    def was_read(self, transport: asyncio.ReadTransport) -> None:
        self._reads += 1
        if self._line or self._reads > 3 * STREAMS_A_TURN:
            transport.pause_reading()
            self._line.append(transport)
        elif self._reads == STREAMS_A_TURN:
            self._loop.call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._reads = 0
        for _ in range(min(STREAMS_A_TURN, len(self._line))):
            if not (transport := self._line.popleft()).is_closing():
                transport.resume_reading()
        if self._line:
            self._loop.call_soon(self._next_turn)
