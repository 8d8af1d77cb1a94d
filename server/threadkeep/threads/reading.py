"""One version of a thread, and what has been read of it so far."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from threadkeep.agui import patch
from threadkeep.agui.events import NO_STATE, Json, run_error
from threadkeep.agui.transcript import Piece
from threadkeep.errors import Reason
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.summary import Ids, Summary, ids_of, summarise
from threadkeep.model.thread import Item, Standing, StateTrail
from threadkeep.store import formats
from threadkeep.store.queries import Head, Queries, RunColumn
from threadkeep.store.records import Change
from threadkeep.store.writer import Stale
from threadkeep.tasks import breathe
from threadkeep.threads.index import Index, Indexes
from threadkeep.threads.replay import Replay

T = TypeVar("T")

logger = logging.getLogger(__name__)

_FIRST_STRIDE = 16
_RUNS_AT_ONCE = 2000
_NO_ROW = b"?"  # Reads as damaged, where NULL would mean that there is nothing to store.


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
        self._cells = head.cells
        self._pieces: dict[int, Piece] = {}

    def advance(self, change: Change) -> None:
        """Become a reading of the version that a change made. What was read still holds."""
        self.thread, self._state = change.thread, change.state or self._state
        self.branch = self.thread.tree.branch(self.thread.head)

    async def pieces(self, numbers: Sequence[int]) -> list[Piece]:
        if missing := [number for number in numbers if number not in self._pieces]:
            loaded = await self._load("piece", missing, formats.load_piece, _piece_of)
            self._pieces.update(zip(missing, loaded, strict=True))
        return [self._pieces[number] for number in numbers]

    async def walk(self, numbers: Iterable[int]) -> AsyncIterator[tuple[int, Piece]]:
        """Each run with its piece, read in growing strides."""
        numbers, stride = iter(numbers), _FIRST_STRIDE
        for number in numbers:
            if number in self._pieces or number in self._cells.get("piece", ()):
                batch = [number]
            else:
                batch, stride = [number, *islice(numbers, stride)], min(stride * 2, 1024)
                await self._fetch("piece", batch)
            for each in batch:
                yield each, (await self.pieces([each]))[0]

    async def summaries(self, numbers: Sequence[int]) -> list[Summary]:
        def load(data: bytes | None, number: int) -> Summary:
            return formats.load(data, Summary, number)

        return await self._load("summary", numbers, load, self.summary_of)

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

            loaded = await self._load("ids", numbers, load, lambda run: ids_of(run.fold))
            for number, ids in zip(numbers, loaded, strict=True):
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
        await self._fetch("state", numbers)
        patches = {each: data for each in numbers if (data := self._cells["state"][each])}
        await self._fetch("piece", [n for n, data in patches.items() if formats.needs_piece(data)])
        state: Json = {}
        for each, data in patches.items():
            try:
                changes = formats.load_patch(data, each, self._cells["piece"].get(each) or b"")
                state = patch.apply(state, changes)
            except (formats.Damaged, patch.PatchFailed):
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

    async def requests(self, items: Sequence[Item]) -> list[dict[str, Json] | None]:
        """The request of each item, or None if it is damaged. Raises `Stale` if one has left."""
        rows = await self._queries.items(self.key, [item.number for item in items])
        if len(rows) < len(items) and not await self.is_current():
            raise Stale
        return [self._request(item, rows.get(item.number)) for item in items]

    async def is_current(self) -> bool:
        versions = await self._queries.versions([self.key])
        return versions.get(self.key.thread_key, (0, None))[0] == self.thread.version

    def _request(self, item: Item, data: bytes | None) -> dict[str, Json] | None:
        try:
            return formats.load(data, dict, item.number)
        except formats.Damaged:
            logger.warning("the item %r of %r is damaged", item.id, self.key)
            return None

    async def _load(
        self,
        column: RunColumn,
        numbers: Sequence[int],
        load: Callable[[bytes | None, int], T],
        rebuild: Callable[[Run], T],
    ) -> list[T]:
        await self._fetch(column, numbers)
        cells, values = self._cells[column], []
        for count, number in enumerate(numbers, 1):
            if count % _RUNS_AT_ONCE == 0:
                await breathe()
            try:
                values.append(load(cells[number], number))
            except formats.Damaged:
                if cells[number] != b"":
                    logger.warning("rebuilding the %s of run %d of %r", column, number, self.key)
                run = await self.replay(number)
                if run.damage and column == "piece":
                    self.damage[number] = run.damage
                values.append(rebuild(run))
        return values

    async def _fetch(self, column: RunColumn, numbers: Sequence[int]) -> None:
        cells = self._cells.setdefault(column, {})
        if missing := [number for number in numbers if number not in cells]:
            cells |= dict.fromkeys(missing, _NO_ROW) | await self._queries.runs(
                self.key, column, missing
            )


def _piece_of(run: Run) -> Piece:
    return Piece.of(run.fold)
