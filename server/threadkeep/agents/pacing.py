"""Keeps the iterations of the event loop short when it can no longer keep up with its tokens.

A start or a command takes dozens of iterations, so it would crawl if each read every stream.
Streams wait in line instead. Their tokens gather in the sockets meanwhile, and cost less in bulk.
"""

import asyncio
import math
from collections import deque

# A line starts when each iteration has read more than this many streams, for this long. A shorter
# rush, as after a flush, clears soonest with no line.
CROWD, RUSH = 32, 0.1
# So soon after the last line, a new one starts at once.
_RELAPSE = 0.05
# An iteration lets a few streams go on, or up to a crowd of those that have waited this long.
_FEW, _PATIENCE = 4, 0.15
# Asking to hear of every iteration would cost a poll for each, so one is watched from this read on.
_WATCHED_FROM = 8


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._line: deque[tuple[float, asyncio.ReadTransport]] = deque()
        self._reads = 0
        self._is_watching = False
        self._calm_at = self._lined_at = -math.inf

    def was_read(self, transport: asyncio.ReadTransport) -> None:
        self._reads += 1
        if self._line or (self._reads > CROWD and self._loop.time() - self._calm_at > RUSH):
            transport.pause_reading()
            self._lined_at = self._loop.time()
            self._line.append((self._lined_at, transport))
        elif self._reads == _WATCHED_FROM and not self._is_watching:
            self._is_watching = True
            if (now := self._loop.time()) > self._lined_at + _RELAPSE:
                self._calm_at = now
            self._loop.call_soon(self._next_iteration)

    def was_read_at_length(self, transport: asyncio.ReadTransport) -> None:
        """uvloop would read on at once, for megabytes, while viewers and other runs wait."""
        transport.pause_reading()
        self._loop.call_soon(_resume, transport)

    def _next_iteration(self) -> None:
        overdue = self._loop.time() - _PATIENCE
        for count in range(min(CROWD, len(self._line))):
            if count >= _FEW and self._line[0][0] > overdue:
                break
            _resume(self._line.popleft()[1])
        self._is_watching, self._reads = bool(self._line) or self._reads > CROWD, 0
        if self._is_watching:
            self._loop.call_soon(self._next_iteration)


def _resume(transport: asyncio.ReadTransport) -> None:
    if not transport.is_closing():
        transport.resume_reading()
