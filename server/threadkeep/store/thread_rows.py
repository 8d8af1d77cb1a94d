"""All of a thread's rows of runs and logs, a bounded number of bytes at a time."""

from collections.abc import AsyncIterator, Iterator

from sqlalchemy import ClauseElement, bindparam, func, select

from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.records import LogRow, RunRow
from threadkeep.store.run_reads import WINDOW_BYTES, WINDOW_RUNS
from threadkeep.store.sql import Rows
from threadkeep.store.tables import logs, runs


class ThreadRows:
    def __init__(self, database: Database, key: ThreadKey) -> None:
        self._execute, self._key = database.execute, key

    async def runs(self, first: int, last: int) -> AsyncIterator[RunRow]:
        async for rows in self._windows(_RUN_SIZES, _RUNS, first, last):
            for row in rows:
                yield RunRow(*row)

    async def logs(self, first: int, last: int) -> AsyncIterator[LogRow]:
        """Each run's are read at one moment, as a live run's are replaced when it ends."""
        async for rows in self._windows(_LOG_SIZES, _LOGS, first, last):
            for row in rows:
                yield LogRow(*row)

    async def _windows(
        self, sizes: ClauseElement, values: ClauseElement, first: int, last: int
    ) -> AsyncIterator[Rows]:
        for low in range(first, last + 1, WINDOW_RUNS):
            span = bind(self._key, low=low, high=min(low + WINDOW_RUNS - 1, last))
            for start, end in _spans(sorted(await self._execute(sizes, span))):
                yield await self._execute(values, bind(self._key, low=start, high=end))


def _spans(sizes: Rows) -> Iterator[tuple[int, int]]:
    start, total = 0, 0
    for at, (_, size) in enumerate(sizes):
        if (total := total + size) > WINDOW_BYTES and at > start:
            yield sizes[start][0], sizes[at - 1][0]
            start, total = at, size
    if sizes:
        yield sizes[start][0], sizes[-1][0]


_OF_RUNS = of_thread(runs), runs.c.number.between(bindparam("low"), bindparam("high"))
_OF_LOGS = of_thread(logs), logs.c.number.between(bindparam("low"), bindparam("high"))
_RUN_SIZES = select(
    runs.c.number,
    sum((func.length(runs.c[name]) for name in ("ids", "summary")), func.length(runs.c.piece))
    + func.coalesce(func.length(runs.c.state), 0),
).where(*_OF_RUNS)
_RUNS = select(*(runs.c[name] for name in RunRow._fields)).where(*_OF_RUNS).order_by(runs.c.number)
_LOG_SIZES = (
    select(logs.c.number, func.sum(func.length(logs.c.events)))
    .where(*_OF_LOGS)
    .group_by(logs.c.number)
)
_LOGS = (
    select(*logs.c["number", "position", "events"])
    .where(*_OF_LOGS)
    .order_by(logs.c.number, logs.c.position)
)
