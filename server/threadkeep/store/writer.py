"""Group commit, and write-behind for the events of live runs.

One task writes for the whole process. Whatever arrives while it commits shares its next
transaction, so the cost of a statement is spread over more runs as the load grows.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from threadkeep import logs
from threadkeep.limits import MIB
from threadkeep.metrics import Metrics
from threadkeep.model.keys import ThreadKey
from threadkeep.settings import Settings
from threadkeep.store import formats, writes
from threadkeep.store.buffer import Buffer
from threadkeep.store.database import Database, Unavailable
from threadkeep.store.link import PING_SECONDS, TIMEOUT, Lost, Refused
from threadkeep.store.records import Change
from threadkeep.store.spool import Spool
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

RETRY_DELAYS = (1, 2, 4)

_BATCH_CHANGES = 256
_BATCH_BUFFERS = 500
_BATCH_BYTES = 8 * MIB
_CUTS_AT_ONCE = 40
_STUCK_SECONDS = 0.25
_WORTH_A_COMMIT, _LINGER_SECONDS, _LINGERS = 12, 0.003, 4


class Stale(Exception):
    """The thread changed after it was read."""


@dataclass(eq=False, slots=True)
class _Commit:
    change: Change
    done: asyncio.Future[None]
    size: int


@dataclass(eq=False, slots=True)
class _Flush(writes.Append):
    buffer: Buffer
    size: int


_Work = _Commit | _Flush


class Writer:
    def __init__(
        self, database: Database, spool: Spool, settings: Settings, metrics: Metrics
    ) -> None:
        self.spool = spool
        self._database, self._settings, self._metrics = database, settings, metrics
        self._commits: list[_Commit] = []
        self._dirty: set[Buffer] = set()
        # In the order in which they fell due.
        self._due: dict[Buffer, None] = {}
        # Buffers whose last write failed, and how many times in a row.
        self._failing: dict[Buffer, int] = {}
        self._writing_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._is_closing = False
        self._tasks = Tasks()
        self._tasks.spawn(self._write_forever(), "writer")

    async def commit(self, change: Change) -> None:
        """Raises `Stale` or `Unavailable` if it did not, or may not have."""
        change = replace(change, logs=await formats.compressed(change.logs))
        commit = _Commit(change, asyncio.get_running_loop().create_future(), change.size())
        self._commits.append(commit)
        self._wake.set()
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
        self._is_closing = True
        self._wake.set()
        await self._tasks.finish(patience=1)

    def _tick(self) -> None:
        dirty, self._dirty, self._timer = self._dirty, set(), None
        # A database that hangs takes long to fail, and events must not pile up meanwhile.
        is_stuck = self._writing_since and time.monotonic() - self._writing_since > _STUCK_SECONDS
        for buffer in dirty:
            if not buffer.closed and (is_stuck or buffer in self._failing):
                buffer.spool(self.spool)
            if buffer not in self._failing:
                self._flush(buffer)

    def _flush(self, buffer: Buffer) -> None:
        self._due[buffer] = None
        self._wake.set()

    async def _write_forever(self) -> None:
        while not self._is_closing:
            try:
                async with asyncio.timeout(PING_SECONDS):
                    await self._wake.wait()
            except TimeoutError:
                with suppress(TimeoutError):
                    async with asyncio.timeout(PING_SECONDS):
                        await self._database.transactions.ping()
            self._wake.clear()
            while self._commits or self._due:
                if not (batch := await self._next_batch()):
                    continue
                self._writing_since = time.monotonic()
                try:
                    await self._write(batch)
                except Exception as error:
                    logger.exception("the writer failed")
                    self._fail(batch, error)
                    await self._database.transactions.close()
                self._writing_since = None
                await self._linger()

    async def _linger(self) -> None:
        """While changes come faster than they are committed, let a few more gather."""
        before = 0
        for _ in range(_LINGERS):
            if not before < len(self._commits) < _WORTH_A_COMMIT:
                return
            before = len(self._commits)
            await asyncio.sleep(_LINGER_SECONDS)

    async def _next_batch(self) -> list[_Work]:
        # Some buffers always go along, so that a stream of commits cannot starve them.
        flushes = await self._cut_buffers()
        commits: list[_Work] = []
        size = 0
        while self._commits and len(commits) < _BATCH_CHANGES and size < _BATCH_BYTES:
            commits.append(self._commits.pop(0))
            size += commits[-1].size
        return [*commits, *flushes]

    async def _cut_buffers(self) -> list[_Flush]:
        flushes, size = [], 0
        # Listed first, so that one which falls due again meanwhile is not in the batch twice.
        for count, buffer in enumerate(list(islice(self._due, _BATCH_BUFFERS)), 1):
            del self._due[buffer]
            if not buffer.closed:
                buffer.cut()
                if rows := list(buffer.rows):
                    pending = sum([len(row.events) for row in rows])
                    flushes.append(_Flush(buffer.key, buffer.number, rows, buffer, pending))
                    if (size := size + pending) >= _BATCH_BYTES:
                        break
            # Under load an iteration is long, and a start or an ending is not kept waiting for one.
            if count % _CUTS_AT_ONCE == 0 and not self._commits:
                await asyncio.sleep(0)
        return flushes

    async def _write(self, batch: list[_Work], attempts: int = 3) -> None:
        changes = [work.change for work in batch if isinstance(work, _Commit)]
        appends = [work for work in batch if isinstance(work, _Flush)]
        try:
            async with asyncio.timeout(TIMEOUT + sum(work.size for work in batch) / MIB):
                fenced = await writes.write(self._database, changes, appends)
        except (Lost, TimeoutError) as error:
            # A commit without a reply may have taken effect, so its changes are not tried again.
            # Those that wait behind it would only fail as slowly.
            waiting, self._commits = self._commits, []
            self._fail([*batch, *waiting], error)
        except Refused as refusal:
            if attempts > 1 and refusal.may_pass:
                await self._write(batch, attempts - 1)
            elif len(batch) > 1:  # Find the part that was refused, so that it holds up no other.
                await self._write(batch[: len(batch) // 2], attempts)
                await self._write(batch[len(batch) // 2 :], attempts)
            else:
                self._fail(batch, refusal)
        else:
            self._succeed(batch, {(each.key, each.number) for each in fenced})

    def _succeed(self, batch: list[_Work], fenced: set[tuple[ThreadKey, int]]) -> None:
        if flushes := [work for work in batch if isinstance(work, _Flush)]:
            oldest = min(flush.buffer.oldest for flush in flushes)
            self._metrics.flush_lag.observe(time.time() - oldest / 1000)
        for flush in flushes:
            buffer, rows = flush.buffer, flush.rows
            del buffer.rows[: len(rows)]  # More may have been cut for the spool meanwhile.
            buffer.spooled = max(buffer.spooled - len(rows), 0)
            was_failing = self._failing.pop(buffer, None)
            if buffer.closed:
                continue
            if (buffer.key, buffer.number) in fenced:
                logger.warning("dropped events of a run that is over", extra=logs.about(buffer.key))
                self.close_buffer(buffer)
                buffer.on_fenced()
            elif not buffer.rows:
                self.spool.discard(buffer.key, buffer.number)
            if was_failing:
                self.touch(buffer)
        for work in batch:
            if isinstance(work, _Commit) and not work.done.done():
                work.done.set_result(None)

    def _fail(self, batch: list[_Work], error: Exception) -> None:
        is_stale = isinstance(error, Refused) and error.is_conflict
        if not is_stale:
            logger.warning("a write failed: %r", error)
        for work in batch:
            if isinstance(work, _Commit):
                if not work.done.done():
                    work.done.set_exception(Stale() if is_stale else Unavailable())
            elif not (buffer := work.buffer).closed:
                buffer.spool(self.spool)
                failures = self._failing.get(buffer, 0)
                self._failing[buffer] = failures + 1
                delay = RETRY_DELAYS[min(failures, len(RETRY_DELAYS) - 1)]
                asyncio.get_running_loop().call_later(delay, self._flush, buffer)
