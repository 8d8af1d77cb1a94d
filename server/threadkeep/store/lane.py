"""The writes that wait for one link, and the task that takes them in batches."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from threadkeep.limits import MIB
from threadkeep.store import writes
from threadkeep.store.buffer import Buffer
from threadkeep.store.link import PING_SECONDS, Link
from threadkeep.store.probe import can_write
from threadkeep.store.records import Change
from threadkeep.store.shards import Shard

# A write of this size has a transaction to itself.
LARGE_BYTES = MIB

_BATCH_WRITES = 256
_BATCH_BUFFERS = 500
_BATCH_BYTES = 8 * MIB
_CUTS_AT_ONCE = 40
_PROBE_SECONDS = 0.5
_WORTH_A_COMMIT, _LINGER_SECONDS, _LINGERS = 12, 0.003, 4


@dataclass(eq=False, slots=True)
class Commit:
    change: Change
    done: asyncio.Future[None]
    size: int
    since: float = field(default_factory=time.monotonic)


@dataclass(eq=False, slots=True)
class Flush(writes.Append):
    buffer: Buffer
    size: int
    since: float = field(default_factory=time.monotonic)


Work = Commit | Flush


class Lane:
    """A shard's main lane has an `aside`, for the writes that would hold up the others."""

    def __init__(self, shard: Shard, link: Link, main: Lane | None = None) -> None:
        self.link, self.main = link, main or self
        self.aside = Lane(shard, shard.aside, self) if shard.aside and not main else self
        # Of a main lane: whether the shard takes no writes at all.
        self.is_failing = False
        self.writing_since: float | None = None
        # In the order in which they fell due.
        self.due: dict[Buffer, None] = {}
        self._shard = shard
        self._waiting: deque[Work] = deque()
        self._wake = asyncio.Event()
        self._is_closing = False

    def add(self, work: Work) -> None:
        self._waiting.append(work)
        self._wake.set()

    def flush(self, buffer: Buffer) -> None:
        self.due[buffer] = None
        self._wake.set()

    def take_waiting(self) -> list[Work]:
        waiting, self._waiting = self._waiting, deque()
        return list(waiting)

    async def probe(self) -> bool:
        self.main.is_failing = not await can_write(self.link, self._shard.first)
        return not self.main.is_failing

    def close(self) -> None:
        self._is_closing = True
        self._wake.set()

    async def work_forever(
        self,
        cut: Callable[[Lane, Buffer], Flush | None],
        write: Callable[[Lane, list[Work]], Awaitable[None]],
    ) -> None:
        await self._ping()  # On Vitess, a writer cannot connect while the first shard hangs.
        while not self._is_closing:
            await self._rest()
            while self._waiting or self.due:
                # Some buffers always go along, so that a stream of commits cannot starve them.
                flushes = await self._cut_buffers(cut)
                if batch := [*self._next_waiting(), *flushes]:
                    self.writing_since = time.monotonic()
                    await write(self, batch)
                    self.writing_since = None
                    await self._linger()

    async def _rest(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS if self.is_failing else PING_SECONDS):
                await self._wake.wait()
        except TimeoutError:
            await (self.probe() if self.is_failing else self._ping())
        self._wake.clear()

    async def _ping(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PING_SECONDS):
                await self.link.ping()

    async def _linger(self) -> None:
        """While changes come faster than they are committed, let a few more gather."""
        before = 0
        for _ in range(_LINGERS):
            if not before < len(self._waiting) < _WORTH_A_COMMIT:
                return
            before = len(self._waiting)
            await asyncio.sleep(_LINGER_SECONDS)

    def _next_waiting(self) -> list[Work]:
        waiting, size = self._waiting, 0
        batch: list[Work] = []
        while waiting and len(batch) < _BATCH_WRITES and size < _BATCH_BYTES:
            if waiting[0].size >= LARGE_BYTES:
                return batch or [waiting.popleft()]
            batch.append(waiting.popleft())
            size += batch[-1].size
        return batch

    async def _cut_buffers(self, cut: Callable[[Lane, Buffer], Flush | None]) -> list[Flush]:
        flushes, size = [], 0
        # Listed first, so that one which falls due again meanwhile is not in the batch twice.
        for count, buffer in enumerate(list(islice(self.due, _BATCH_BUFFERS)), 1):
            del self.due[buffer]
            if flush := cut(self, buffer):
                flushes.append(flush)
                if (size := size + flush.size) >= _BATCH_BYTES:
                    break
            # Under load an iteration is long, and a start or an ending is not kept waiting for one.
            if count % _CUTS_AT_ONCE == 0 and not self._waiting:
                await asyncio.sleep(0)
        return flushes
