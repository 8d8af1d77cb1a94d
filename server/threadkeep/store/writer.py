"""Group commit, and write-behind for the events of live runs.

One task writes for each shard. Whatever arrives while it commits shares its next transaction, so
the cost of a statement is spread over more runs as the load grows. A write that is large, or whose
thread is locked, is set aside for a second task, where the others do not wait for it.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from cachetools import TTLCache
from msgspec.structs import replace

from threadkeep import logs
from threadkeep.errors import Error
from threadkeep.limits import MIB
from threadkeep.metrics import Metrics
from threadkeep.model.keys import ThreadKey
from threadkeep.settings import Settings
from threadkeep.store import formats, writes
from threadkeep.store.buffer import Buffer
from threadkeep.store.database import Database, Unavailable, Unstorable
from threadkeep.store.lane import LARGE_BYTES, Commit, Flush, Lane, Work
from threadkeep.store.link import TIMEOUT, Locked, Lost, Oversized, Refused
from threadkeep.store.records import Change
from threadkeep.store.spool import Spool
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

RETRY_DELAYS = (1, 2, 4)

_STUCK_SECONDS = 0.25
# The least and the most that a write waits before it tries a locked row again.
_LOCK_DELAYS = (0.005, 0.5)
# A thread's change is given up when it is refused this often in a row, while others are taken.
_MOST_REFUSALS = 3
_REMEMBERED_THREADS, _REMEMBERED_SECONDS = 10_000, 120


class Stale(Exception):
    """The thread changed after it was read."""


class Writer:
    def __init__(
        self, database: Database, spool: Spool, settings: Settings, metrics: Metrics
    ) -> None:
        self.spool = spool
        self._database, self._settings, self._metrics = database, settings, metrics
        self._lanes = {shard: Lane(shard, shard.transactions) for shard in database.shards}
        self._dirty: set[Buffer] = set()
        # Buffers whose last write failed, and how many times in a row.
        self._failing: dict[Buffer, int] = {}
        # Buffers with a flush that was set aside, which the next one has to wait for.
        self._aside: dict[Buffer, Flush] = {}
        # Threads whose last write was locked out or refused, and how often a change was refused.
        self._troubled: TTLCache[ThreadKey, int] = TTLCache(
            _REMEMBERED_THREADS, _REMEMBERED_SECONDS
        )
        self._timer: asyncio.TimerHandle | None = None
        self._tasks = Tasks()
        for lane in self._all_lanes():
            self._tasks.spawn(lane.work_forever(self._cut, self._write_safely), "writer")

    @property
    def is_failing(self) -> bool:
        """Whether nobody's writes are taken."""
        return all(lane.is_failing for lane in self._lanes.values())

    async def commit(self, change: Change) -> None:
        """Raises `Stale` or `Unavailable` if it did not, or may not have."""
        change = replace(change, logs=await formats.compressed(change.logs))
        commit = Commit(change, asyncio.get_running_loop().create_future(), change.size())
        lane = self._lane_of(change.key)
        (lane.aside if self._may_be_slow(commit) else lane).add(commit)
        await commit.done

    def touch(self, buffer: Buffer, urgent: bool = False) -> None:
        """Note that a buffer's log has grown."""
        is_due = urgent or len(buffer.log) - buffer.entries >= self._settings.flush_events
        if is_due and buffer not in self._failing:
            self._flush(buffer)
        self._dirty.add(buffer)
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._settings.flush_interval, self._tick)

    def close_buffer(self, buffer: Buffer) -> None:
        """Write no more of a buffer, as its run's ending carries the whole log."""
        buffer.closed = True
        self._failing.pop(buffer, None)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for lane in self._all_lanes():
            lane.close()
        await self._tasks.finish(patience=1)

    def _all_lanes(self) -> set[Lane]:
        return {each for lane in self._lanes.values() for each in (lane, lane.aside)}

    def _lane_of(self, key: ThreadKey) -> Lane:
        return self._lanes[self._database.shard_of(key.user_key)]

    def _may_be_slow(self, work: Work) -> bool:
        return work.size >= LARGE_BYTES or _key_of(work) in self._troubled

    def _tick(self) -> None:
        dirty, self._dirty, self._timer = self._dirty, set(), None
        long_ago = time.monotonic() - _STUCK_SECONDS
        for buffer in dirty:
            lane, aside = self._lane_of(buffer.key), self._aside.get(buffer)
            # A database that hangs takes long to fail, and events must not pile up meanwhile.
            since = aside.since if aside else lane.writing_since
            if not buffer.closed and ((since and since < long_ago) or buffer in self._failing):
                buffer.spool(self.spool)
            if buffer not in self._failing:
                lane.flush(buffer)

    def _flush(self, buffer: Buffer) -> None:
        self._lane_of(buffer.key).flush(buffer)

    def _cut(self, lane: Lane, buffer: Buffer) -> Flush | None:
        """What a buffer adds to the lane's next batch."""
        if buffer.closed or buffer in self._aside:
            return None
        buffer.cut()
        if not (rows := list(buffer.rows)):
            return None
        size = sum([len(row.events) for row in rows])
        flush = Flush(buffer.key, buffer.number, buffer.handovers, rows, buffer, size)
        if lane.aside is lane or not self._may_be_slow(flush):
            return flush
        self._set_aside(lane, flush)
        return None

    def _set_aside(self, lane: Lane, work: Work, delay: float = 0) -> None:
        if isinstance(work, Flush):
            self._aside[work.buffer] = work
        asyncio.get_running_loop().call_later(delay, lane.aside.add, work)

    async def _write_safely(self, lane: Lane, batch: list[Work]) -> None:
        try:
            for work in batch:
                if isinstance(work, Flush) and work.size >= LARGE_BYTES:
                    work.rows = await formats.compressed(work.buffer.rows[: len(work.rows)])
            await self._write(lane, batch)
        except Exception as error:
            logger.exception("the writer failed")
            self._fail(batch, error)
            await lane.link.close()

    async def _write(self, lane: Lane, batch: list[Work], attempts: int = 3) -> None:
        changes = [work.change for work in batch if isinstance(work, Commit)]
        appends = [work for work in batch if isinstance(work, Flush)]
        began = time.monotonic()
        try:
            async with asyncio.timeout(TIMEOUT + sum(work.size for work in batch) / MIB):
                fenced = await writes.write(lane.link, self._database.kind, changes, appends)
        except TimeoutError as error:
            # Those that wait behind it would only fail as slowly.
            lane.main.is_failing |= lane is lane.main
            self._fail([*batch, *lane.take_waiting()], error)
        except Locked as error:
            if lane is not lane.aside and time.monotonic() - began > _STUCK_SECONDS:
                for work in batch:  # Each step of a search for the culprit would wait as long.
                    self._set_aside(lane, work)
            elif len(batch) > 1:
                await self._write_halves(lane, batch, attempts)
            else:
                await self._wait_for_lock(lane, batch[0], error)
        except (Refused, Lost) as error:
            if isinstance(error, Refused) and error.may_pass and attempts > 1:
                await self._write(lane, batch, attempts - 1)
            else:
                await self._find_fault(lane, batch, error, attempts)
        else:
            lane.main.is_failing = False
            self._succeed(batch, fenced)

    async def _write_halves(self, lane: Lane, batch: list[Work], attempts: int) -> None:
        """Find the part that was refused, so that it holds up no other."""
        await self._write(lane, batch[: len(batch) // 2], attempts)
        await self._write(lane, batch[len(batch) // 2 :], attempts)

    async def _wait_for_lock(self, lane: Lane, work: Work, error: Locked) -> None:
        self._troubled[_key_of(work)] = self._troubled.get(_key_of(work), 0)
        waited, (least, most) = time.monotonic() - work.since, _LOCK_DELAYS
        if isinstance(work, Flush) and waited > most:
            self._fail([work], error)  # To the spool, and to the slower retries.
        elif waited > TIMEOUT:
            self._fail([work], error)
            await lane.probe()
        else:
            self._set_aside(lane, work, min(max(waited, least), most))

    async def _find_fault(
        self, lane: Lane, batch: list[Work], error: Refused | Lost, attempts: int
    ) -> None:
        is_stale = isinstance(error, Refused) and error.is_conflict
        if not (is_stale or isinstance(error, Oversized) or await lane.probe()):
            self._fail([*batch, *(lane.take_waiting() if isinstance(error, Lost) else ())], error)
        elif len(batch) > 1 and isinstance(error, Refused):
            await self._write_halves(lane, batch, attempts)
        elif is_stale:
            self._fail(batch, None, Stale)
        elif isinstance(error, Oversized):
            self._fail(batch, error, partial(Unstorable, error.limit))
            if isinstance(flush := batch[0], Flush):
                flush.buffer.on_oversized(Unstorable(error.limit))
        else:
            # A commit without a reply may have taken effect, so only its caller may try again.
            refusals = 0
            for work in batch:
                refusals = self._troubled.get(_key_of(work), 0)
                refusals += len(batch) == 1 and isinstance(work, Commit)
                self._troubled[_key_of(work)] = refusals
            is_hopeless = len(batch) == 1 and refusals >= _MOST_REFUSALS
            self._fail(batch, error, Unstorable if is_hopeless else Unavailable)

    def _succeed(self, batch: list[Work], fenced: list[writes.Append]) -> None:
        if flushes := [work for work in batch if isinstance(work, Flush)]:
            oldest = min(flush.buffer.oldest for flush in flushes)
            self._metrics.flush_lag.observe(time.time() - oldest / 1000)
        for flush in flushes:
            buffer, rows = flush.buffer, flush.rows
            del buffer.rows[: len(rows)]  # More may have been cut for the spool meanwhile.
            buffer.spooled = max(buffer.spooled - len(rows), 0)
            was_held_up = any([self._failing.pop(buffer, None), self._aside.pop(buffer, None)])
            if buffer.closed:
                continue
            if flush in fenced:
                logger.warning(
                    "dropped events of a run that was lost", extra=logs.about(buffer.key)
                )
                self.close_buffer(buffer)
                buffer.on_fenced()
            elif not buffer.rows:
                self.spool.discard(buffer.key, buffer.number)
            if was_held_up:
                self.touch(buffer)
        if self._troubled:
            for work in batch:
                self._troubled.pop(_key_of(work), None)
        for work in batch:
            if isinstance(work, Commit) and not work.done.done():
                work.done.set_result(None)

    def _fail(
        self,
        batch: list[Work],
        cause: Exception | None,
        answer: Callable[[], Error | Stale] = Unavailable,
    ) -> None:
        if cause:
            about = logs.about(_key_of(batch[0])) if len(batch) == 1 else None
            logger.warning("a write failed: %r", cause, extra=about)
        for work in batch:
            if isinstance(work, Commit):
                if not work.done.done():
                    work.done.set_exception(answer())
                continue
            self._aside.pop(buffer := work.buffer, None)
            if not buffer.closed:
                buffer.spool(self.spool)
                failures = self._failing.get(buffer, 0)
                self._failing[buffer] = failures + 1
                delay = RETRY_DELAYS[min(failures, len(RETRY_DELAYS) - 1)]
                asyncio.get_running_loop().call_later(delay, self._flush, buffer)


def _key_of(work: Work) -> ThreadKey:
    return work.key if isinstance(work, Flush) else work.change.key
