"""One version of a thread, and what has been read of it so far."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from threadkeep.agui import patch
from threadkeep.agui.events import NO_STATE, Json, run_error
from threadkeep.agui.transcript import Piece
from threadkeep.errors import Reason
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.summary import Ids, Summary, ids_of, summarise
from threadkeep.model.thread import Item, Standing, StateTrail
from threadkeep.store import formats
from threadkeep.store.queries import Head, Progress, Queries, RunColumn
from threadkeep.store.records import Change
from threadkeep.store.run_reads import WINDOW_RUNS
from threadkeep.store.writer import Stale
from threadkeep.tasks import Stint
from threadkeep.threads.cells import Cells
from threadkeep.threads.index import Index, Indexes
from threadkeep.threads.replay import Replay

logger = logging.getLogger(__name__)

_FIRST_STRIDE = 16


class Reading:
    """Reads lazily. A stored value that is damaged is rebuilt from its run's log."""

    def __init__(
        self, queries: Queries, indexes: Indexes, key: ThreadKey, head: Head, *, best_effort: bool
    ) -> None:
        self.key = key
        self.thread = head.thread
        self.best_effort = best_effort
        self.branch = self.thread.tree.branch(self.thread.head)
        # What is wrong with the logs that had to be replayed, by run.
        self.damage: dict[int, str] = {}
        self._queries = queries
        self._indexes = indexes
        self._state = head.state
        self._cells = Cells(queries, key, head.cells)

    def advance(self, change: Change) -> None:
        """Become a reading of the version that a change made. What was read still holds."""
        self.thread, self._state = change.thread, change.state or self._state
        self.branch = self.thread.tree.branch(self.thread.head)

    async def windows(
        self, numbers: Iterable[int], stride: int = WINDOW_RUNS
    ) -> AsyncGenerator[dict[int, Piece]]:
        """The pieces of these runs, a bounded number of bytes at a time."""
        async with aclosing(self._cells.windows("piece", numbers, stride)) as windows:
            async for window in windows:
                pieces: dict[int, Piece] = {}
                for number, data in window.items():
                    try:
                        pieces[number] = formats.load_piece(data, number)
                        continue
                    except formats.Damaged:
                        pieces[number] = await self._rebuild_piece(number, data)
                    yield pieces  # That one may be of any size.
                    pieces = {}
                window.clear()
                if pieces:
                    yield pieces

    async def pieces(self, numbers: Iterable[int]) -> list[Piece]:
        return [piece async for window in self.windows(numbers) for piece in window.values()]

    async def walk(self, numbers: Iterable[int]) -> AsyncIterator[tuple[int, Piece]]:
        """Each run with its piece, read in growing strides, for a caller who may stop early."""
        async with aclosing(self.windows(numbers, _FIRST_STRIDE)) as windows:
            async for window in windows:
                for each in window.items():
                    yield each

    async def changes_to(self, numbers: Iterable[int], newest: int) -> list[Piece]:
        """The runs up to `newest` that changed these runs' messages, less their own messages."""
        changers = (await self.index()).changers(numbers, self.thread.tree.branch(newest))
        return [replace(piece, body=b"") async for _, piece in self.walk(changers)]

    def each_summary(self, numbers: Iterable[int]) -> AsyncIterator[tuple[int, Summary]]:
        def load(data: bytes | None, number: int) -> Summary:
            return formats.load(data, Summary, number)

        return self._each("summary", numbers, load, self.summary_of)

    async def summaries(self, numbers: Iterable[int]) -> list[Summary]:
        return [summary async for _, summary in self.each_summary(numbers)]

    def summary_of(self, run: Run) -> Summary:
        fold, ending = run.fold, run.fold.ending
        if ending is None and run.number != self.thread.live:
            ending = run_error(Reason.HISTORY_DAMAGED.name, "The run's ending was lost.")
        return summarise(fold, self.key.user_id, ending, fold.ended_at, run.log.end)

    async def index(self) -> Index:
        """The ids of all runs that have ended. It may be ahead of this version of the thread."""
        thread = self.thread
        index = self._indexes.get(self.key, thread)
        if numbers := range(index.next, thread.tree.size + (not thread.live)):

            def load(data: bytes | None, number: int) -> Ids:
                return formats.load(data, Ids, number)

            async for number, ids in self._each("ids", numbers, load, lambda r: ids_of(r.fold)):
                index.add(number, ids)
            self._indexes.keep(self.key, thread, index)
        return index

    async def find_run(self, run_id: str) -> int | None:
        thread = self.thread
        if thread.standing and thread.standing.run_id == run_id:
            return thread.head
        number = (await self.index()).runs.get(run_id)
        return number if number and number in thread.tree else None

    async def state(self, number: int | None = None) -> Json:
        """The state after a run that has ended, by default the tip."""
        thread = self.thread
        if number is None or number == thread.tip:
            try:
                return formats.load(self._state, Any) if self._state else {}
            except formats.Damaged:
                logger.warning("the state of %r is damaged, and is rebuilt", self.key)
                number = thread.tip
        trail = await self.trail(number)
        numbers = thread.tree.branch(number).between(trail.first, trail.last)
        patches: dict[int, bytes] = {}
        async for window in self._cells.windows("state", numbers):
            patches |= {each: data for each, data in window.items() if data}
        primers: dict[int, bytes] = {}
        primed = [each for each, data in patches.items() if formats.needs_piece(data)]
        async for window in self._cells.windows("piece", primed):
            primers |= {each: formats.primer(data or b"") for each, data in window.items()}
        state: Json = {}
        for each, data in patches.items():
            try:
                changes = formats.load_patch(data, each, primers.get(each, b""))
                state = patch.apply(state, changes)
            except formats.Damaged, patch.PatchFailed:
                state = (await self.replay(each, state)).fold.state
        return state

    async def standing(self, number: int) -> Standing | None:
        if number == self.thread.head:
            return self.thread.standing
        return (await self.summaries([number]))[0].standing if number else None

    async def trail(self, number: int) -> StateTrail:
        if number == self.thread.tip:
            return self.thread.trail
        if not number:
            return StateTrail()
        [summary] = await self.summaries([number])
        return summary.trail or StateTrail(self.thread.tree.first, number)

    async def replay(self, number: int, state: Json = NO_STATE, *, rows: int | None = None) -> Run:
        """A run's stored log, or its first rows, folded over the state before it."""
        replay = Replay(self.key, Run(number, state), best_effort=self.best_effort)
        replay.take(await self._queries.log(self.key, number, most=rows))
        if number != self.thread.live and rows is None:
            replay.expect_ending()
        return replay.run

    async def small_items(self, items: Sequence[Item], most_bytes: int) -> dict[int, bytes]:
        """The stored requests of those items that are within an equal share of some bytes."""
        numbers = [item.number for item in items]
        return await self._queries.items(self.key, numbers, most_bytes // (len(items) or 1))

    async def request(self, item: Item, stored: bytes | None = None) -> dict[str, Json] | None:
        """An item's request, or None if it is damaged. Raises `Stale` if it has left."""
        if stored is None:
            stored = (await self._queries.items(self.key, [item.number])).get(item.number)
            if stored is None and not await self.is_current():
                raise Stale
        try:
            return formats.load(stored, dict, item.number)
        except formats.Damaged:
            logger.warning("the item %r of %r is damaged", item.id, self.key)
            return None

    async def row_for_successor(self, number: int | None) -> bytes | None:
        """One of the rows that `Resumable` names, if it is there."""
        return (await self._queries.items(self.key, [number])).get(number) if number else None

    async def is_current(self) -> bool:
        versions = await self._queries.versions([self.key])
        return versions.get(self.key.thread_key, Progress()).version == self.thread.version

    async def was_deleted(self) -> bool:
        """Since this version. Its rows then look damaged."""
        return (await self._queries.head(self.key, (), None)).thread.epoch != self.thread.epoch

    async def _each[T](
        self,
        column: RunColumn,
        numbers: Iterable[int],
        load: Callable[[bytes | None, int], T],
        rebuild: Callable[[Run], T],
    ) -> AsyncIterator[tuple[int, T]]:
        """One at a time, since a value that is stored compressed may be of any size."""
        stint = Stint()
        async for window in self._cells.windows(column, numbers):
            for number, data in window.items():
                try:
                    value = load(data, number)
                except formats.Damaged:
                    value = rebuild(await self._rebuild(column, number, data))
                yield number, value
                await stint.pause_if_long()

    async def _rebuild_piece(self, number: int, stored: bytes | None) -> Piece:
        run = await self._rebuild("piece", number, stored)
        if run.damage:
            self.damage[number] = run.damage
        return Piece.of(run.fold)

    async def _rebuild(self, column: RunColumn, number: int, stored: bytes | None) -> Run:
        if stored != b"":
            logger.warning("rebuilding the %s of run %d of %r", column, number, self.key)
        return await self.replay(number)
