"""Group commit, and the write-behind buffer for the events of live runs.

One task writes for the whole process. Whatever arrives while it commits shares its next
transaction, so the cost of a statement is spread over more runs as the load grows.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy.exc import DBAPIError, IntegrityError

from threadkeep.agui.log import Log
from threadkeep.limits import MIB
from threadkeep.store import formats, writes
from threadkeep.store.database import FAILURES, Database, Unavailable, cause_of, was_disconnected
from threadkeep.store.records import Change, LogRow, ThreadKey
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

RETRY_DELAYS = (1, 2, 4)

_BATCH_CHANGES = 64
_BATCH_BUFFERS = 1000
_BATCH_BYTES = 8 * MIB
_LOCK_ERRORS = (1205, 1213)  # A lock wait timed out; a deadlock.


class Stale(Exception):
    """The thread changed after it was read."""


@dataclass(eq=False, slots=True)
class Buffer:
    """The part of a live run's log that is not known to be stored."""

    key: ThreadKey
    number: int
    log: Log
    # Called when the run turns out to have been ended by another instance.
    on_fenced: Callable[[], None]
    # The log up to this position, which is this many entries, has been cut into rows.
    position: int = field(init=False)
    entries: int = field(init=False)
    # Rows are kept as they were cut until they are stored, so that a repeated write is the same.
    rows: list[LogRow] = field(default_factory=list)
    has_flushed: bool = False
    closed: bool = False

    def __post_init__(self) -> None:
        self.position, self.entries = self.log.end, len(self.log)

    def cut(self) -> None:
        self.rows += formats.dump_log(self.number, self.log.since(self.position))
        self.position, self.entries, self.has_flushed = self.log.end, len(self.log), True

    def size(self) -> int:
        return sum(len(row.events) for row in self.rows)


@dataclass(eq=False, slots=True)
class _Commit:
    change: Change
    done: asyncio.Future[None]

    def size(self) -> int:
        return self.change.size()


_Work = _Commit | Buffer


class Writer:
    def __init__(self, database: Database, flush_interval: float, flush_events: int) -> None:
        self._engine = database.transactions
        self._flush_interval = flush_interval
        self._flush_events = flush_events
        self._commits: list[_Commit] = []
        self._dirty: set[Buffer] = set()
        self._due: set[Buffer] = set()
        # Buffers whose last write failed, and how many times in a row.
        self._failing: dict[Buffer, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._is_closing = False
        self._tasks = Tasks()
        self._tasks.spawn(self._write_forever(), "writer")

    async def commit(self, change: Change) -> None:
        """Raises `Stale` or `Unavailable` if it did not, or may not have."""
        commit = _Commit(change, asyncio.get_running_loop().create_future())
        self._commits.append(commit)
        self._wake.set()
        await commit.done

    def touch(self, buffer: Buffer, *, urgent: bool = False) -> None:
        """Note that a buffer's log has grown."""
        is_due = urgent or len(buffer.log) - buffer.entries >= self._flush_events
        if is_due and buffer not in self._failing:
            self._flush(buffer)
            return
        self._dirty.add(buffer)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._flush_interval, self._tick)

    def release(self, buffer: Buffer) -> None:
        """Write no more of a buffer, as its run's ending carries the whole log."""
        buffer.closed = True
        self._failing.pop(buffer, None)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._is_closing = True
        self._wake.set()
        await self._tasks.finish(patience=2)

    def _tick(self) -> None:
        self._due |= self._dirty - self._failing.keys()
        self._dirty.clear()
        self._timer = None
        self._wake.set()

    def _flush(self, buffer: Buffer) -> None:
        self._dirty.discard(buffer)
        self._due.add(buffer)
        self._wake.set()

    async def _write_forever(self) -> None:
        while not self._is_closing:
            await self._wake.wait()
            self._wake.clear()
            while batch := self._next_batch():
                try:
                    await self._write(batch)
                except Exception as error:
                    logger.exception("the writer failed")
                    self._fail(batch, error)

    def _next_batch(self) -> list[_Work]:
        batch: list[_Work] = []
        size = 0
        while self._commits and len(batch) < _BATCH_CHANGES and size < _BATCH_BYTES:
            batch.append(self._commits.pop(0))
            size += batch[-1].size()
        # Some buffers always go along, so that a stream of commits cannot starve them.
        size = 0
        while self._due and len(batch) < _BATCH_BUFFERS and size < _BATCH_BYTES:
            buffer = self._due.pop()
            if not buffer.closed and (buffer.rows or buffer.log.end > buffer.position):
                buffer.cut()
                batch.append(buffer)
                size += buffer.size()
        return batch

    async def _write(self, batch: list[_Work], attempts: int = 3) -> None:
        changes = [work.change for work in batch if isinstance(work, _Commit)]
        buffers = [work for work in batch if isinstance(work, Buffer)]
        appends = [writes.Append(each.key, each.number, each.rows) for each in buffers]
        refusal: Exception | None = None
        try:
            async with self._engine.connect() as connection:
                try:
                    fenced = await writes.write(connection, changes, appends)
                except FAILURES as error:
                    refusal = error
                else:
                    await connection.commit()
        except FAILURES as error:
            # A commit without a reply may have taken effect, so its changes are not tried again.
            self._fail(batch, error)
            return
        if refusal is None:
            self._succeed(batch, {(each.key, each.number) for each in fenced})
        elif attempts > 1 and _may_pass(refusal):
            await self._write(batch, attempts - 1)
        elif len(batch) > 1:  # Find the part that was refused, so that it holds up no other.
            await self._write(batch[: len(batch) // 2], attempts)
            await self._write(batch[len(batch) // 2 :], attempts)
        else:
            self._fail(batch, refusal)

    def _succeed(self, batch: list[_Work], fenced: set[tuple[ThreadKey, int]]) -> None:
        for work in batch:
            if isinstance(work, _Commit):
                if not work.done.done():
                    work.done.set_result(None)
                continue
            work.rows = []
            self._failing.pop(work, None)
            if (work.key, work.number) in fenced and not work.closed:
                logger.warning("dropped events of %r, which has moved on", work.key)
                self.release(work)
                work.on_fenced()
            elif work.log.end > work.position:
                self.touch(work)

    def _fail(self, batch: list[_Work], error: Exception) -> None:
        is_stale = isinstance(error, IntegrityError)
        if not is_stale:
            logger.warning("a write failed: %s", cause_of(error))
        for work in batch:
            if isinstance(work, _Commit):
                if not work.done.done():
                    work.done.set_exception(Stale() if is_stale else Unavailable())
            elif not work.closed:
                failures = self._failing.get(work, 0)
                self._failing[work] = failures + 1
                delay = RETRY_DELAYS[min(failures, len(RETRY_DELAYS) - 1)]
                asyncio.get_running_loop().call_later(delay, self._flush, work)


def _may_pass(error: Exception) -> bool:
    code = error.orig.args[0] if isinstance(error, DBAPIError) and error.orig else None
    return was_disconnected(error) or code in _LOCK_ERRORS
