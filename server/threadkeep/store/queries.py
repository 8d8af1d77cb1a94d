"""Every read. Each is one statement in autocommit, built once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Table,
    and_,
    bindparam,
    func,
    or_,
    select,
    tuple_,
)

from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import run_reads, thread_record
from threadkeep.store.database import Database
from threadkeep.store.gathering import Gathering
from threadkeep.store.paging import Position, descending, position_values
from threadkeep.store.records import LogRow
from threadkeep.store.run_reads import WINDOW_BYTES, WINDOW_RUNS, Cell
from threadkeep.store.run_reads import RunColumn as RunColumn
from threadkeep.store.sql import Query
from threadkeep.store.sql import of_thread as of_thread
from threadkeep.store.tables import items, logs, runs, threads

_ALL = 2**31 - 1
_LONGEST_LIST = 64


def of_threads(table: Table) -> ColumnElement[bool]:
    return tuple_(table.c.user_key, table.c.thread_key).in_(bindparam("keys", expanding=True))


def bind(key: ThreadKey, suffix: str = "", **values: Any) -> dict[str, Any]:
    values |= {"user": key.user_key, "thread": key.thread_key}
    return {name + suffix: value for name, value in values.items()} if suffix else values


def bind_all(keys: Iterable[ThreadKey]) -> dict[str, Any]:
    return {"keys": sorted(key.digests for key in keys)}


class Head(NamedTuple):
    """A thread, with its state and some columns of its newest runs, as of one moment."""

    thread: Thread
    state: bytes | None
    cells: dict[RunColumn, dict[int, Cell]]


class Progress(NamedTuple):
    """How far a thread has come. The defaults are for one that has no row."""

    version: int = 0
    live: int | None = None
    handovers: int = 0


class ListedThread(NamedTuple):
    thread_id: str
    # None if its record is damaged.
    thread: Thread | None
    # What the list is ordered by.
    updated_at: int
    thread_key: bytes
    # Its record's, which is more than it takes in a response.
    size: int

    @property
    def position(self) -> Position:
        return self.updated_at, self.thread_key


class Queries:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        # Vitess keeps `group_concat_max_len` at 1 KiB.
        self._may_pack = database.kind == "mysql" and not database.is_vitess
        self._shard_of, read = database.shard_of, partial(_read_rows, database)
        self._rows = {shard: Gathering(read, database.tasks) for shard in database.shards}

    async def head(self, key: ThreadKey, columns: tuple[RunColumn, ...], most: int | None) -> Head:
        """With the newest `most` runs up to the tip, or a window. Some may be of other branches."""
        if not columns:
            record, state = await self._rows[self._shard_of(key.user_key)].get(key) or (None, None)
            return Head(Thread() if record is None else thread_record.load(record), state, {})
        most = min(most or WINDOW_RUNS, WINDOW_RUNS)
        values = bind(key, most=most, share=WINDOW_BYTES // most)
        cells: dict[RunColumn, dict[int, Cell]] = {}
        if columns == ("piece",) and self._may_pack:
            [(record, state, packed)] = await self._execute(run_reads.packed_head(), values)
            cells["piece"] = run_reads.unpack(packed or b"")
        else:
            rows = await self._execute(run_reads.head(columns), values)
            record, state = next((row[1:] for row in rows if not row[0]), (None, None))
            for at, name in enumerate(columns, 1):
                cells[name] = {row[0]: run_reads.cell(row[at]) for row in rows if row[0]}
        return Head(Thread() if record is None else thread_record.load(record), state, cells)

    async def runs(
        self, key: ThreadKey, column: RunColumn, numbers: Sequence[int], *, is_bounded: bool = False
    ) -> dict[int, Cell]:
        """One column of these runs. If it `is_bounded`, a large value comes as its length."""
        low, high = min(numbers), max(numbers)
        is_listed = high - low >= len(numbers)
        statement = run_reads.column(column, is_listed=is_listed, is_bounded=is_bounded)
        which = {"numbers": numbers} if is_listed else {"low": low, "high": high}
        rows = await self._execute(statement, bind(key, share=WINDOW_BYTES // len(numbers)) | which)
        return {number: run_reads.cell(data) for number, data in rows} if is_bounded else dict(rows)

    async def log(self, key: ThreadKey, number: int, *, most: int | None = None) -> list[LogRow]:
        rows = await self._execute(_LOG, bind(key, number=number, most=most or _ALL))
        return [LogRow(*row) for row in rows]

    async def log_tails(
        self, tails: Sequence[tuple[ThreadKey, int, int]]
    ) -> dict[bytes, list[LogRow]]:
        """For each (thread, run number, position), the rows from there on, by thread key."""
        found: dict[bytes, list[LogRow]] = {}
        for start in range(0, len(tails), _LONGEST_LIST):
            batch = tails[start : start + _LONGEST_LIST]
            values: dict[str, Any] = {}
            for index, (key, number, position) in enumerate(batch):
                values |= bind(key, str(index), number=number, position=position)
            for thread_key, *row in await self._execute(_log_tails(len(batch)), values):
                found.setdefault(thread_key, []).append(LogRow(*row))
        return {thread_key: sorted(rows) for thread_key, rows in found.items()}

    async def items(
        self, key: ThreadKey, numbers: Sequence[int], most_bytes: int = _ALL
    ) -> dict[int, bytes]:
        """Those that are there, and each within `most_bytes`."""
        values = bind(key, numbers=numbers, most=most_bytes)
        return dict(await self._execute(_ITEMS, values)) if numbers else {}

    async def threads(
        self, user_key: bytes, most: int, before: Position | None, needle: bytes = b""
    ) -> list[ListedThread]:
        """A user's threads whose records have the `needle` in them, newest first."""
        values = {"user": user_key, "needle": needle, "most": most}
        rows = await self._execute(_THREADS, values | position_values(before or (2**62, b"")))
        return [listed(*row) for row in rows]

    async def small_pieces(
        self, wanted: Sequence[tuple[ThreadKey, int]]
    ) -> dict[tuple[bytes, int], bytes]:
        """Of these runs on one shard, those within an equal share. By thread key and number."""
        keys = sorted((*key.digests, number) for key, number in wanted)
        values = {"keys": keys, "most": 2 * WINDOW_BYTES // (len(keys) or 1)}
        rows = await self._execute(_SMALL_PIECES, values) if keys else ()
        return {(thread_key, number): piece for thread_key, number, piece in rows}

    async def remains(self, key: ThreadKey) -> tuple[int, int, list[int]]:
        """Without its record: a thread's version, its last run's number, and its items' numbers."""
        [(version,)] = await self._execute(_VERSION, bind(key))
        [(last,)] = await self._execute(_LAST_RUN, bind(key))
        return version, last or 0, [n for (n,) in await self._execute(_ITEM_NUMBERS, bind(key))]

    async def versions(self, keys: Sequence[ThreadKey]) -> dict[bytes, Progress]:
        """By thread key."""
        found: dict[bytes, Progress] = {}
        for start in range(0, len(keys), 1000):
            rows = await self._execute(_VERSIONS, bind_all(keys[start : start + 1000]))
            found |= {thread_key: Progress(*rest) for thread_key, *rest in rows}
        return found


def listed(thread_id: bytes, record: bytes, updated_at: int, thread_key: bytes) -> ListedThread:
    thread = None
    with suppress(thread_record.DamagedThread):
        thread = thread_record.load(record)
    return ListedThread(
        thread_id.decode(errors="replace"), thread, updated_at, thread_key, len(record)
    )


async def _read_rows(
    database: Database, keys: Sequence[ThreadKey]
) -> dict[ThreadKey, tuple[bytes, bytes | None]]:
    named = {key.thread_key: key for key in keys}
    rows = await database.run(Query(_ROWS, bind_all(named.values())))
    return {named[thread_key]: (record, state) for thread_key, record, state in rows}


_ROWS = select(*threads.c["thread_key", "record", "state"]).where(of_threads(threads))
_VERSIONS = select(*threads.c["thread_key", "version", "live", "handovers"]).where(
    of_threads(threads)
)
_VERSION = select(threads.c.version).where(of_thread(threads))
_LAST_RUN = select(func.max(logs.c.number)).where(of_thread(logs))
_ITEM_NUMBERS = select(items.c.number).where(of_thread(items))
_THREADS = descending(
    select(*threads.c["thread_id", "record", "updated_at", "thread_key"])
    .where(threads.c.user_key == bindparam("user"))
    .where(func.instr(threads.c.record, bindparam("needle")) > 0)
    # Left to choose, MySQL may read all of the user's threads by primary key and sort them.
    .with_hint(threads, "FORCE INDEX (threads_by_recency)", "mysql"),
    list(threads.c["updated_at", "thread_key"]),
    is_first=False,
)
_SMALL_PIECES = select(*runs.c["thread_key", "number", "piece"]).where(
    tuple_(*runs.primary_key).in_(bindparam("keys", expanding=True)),
    func.length(runs.c.piece) <= bindparam("most"),
)
_ITEMS = select(*items.c["number", "request"]).where(
    of_thread(items),
    items.c.number.in_(bindparam("numbers", expanding=True)),
    func.length(items.c.request) <= bindparam("most"),
)
_LOG = (
    select(*logs.c["number", "position", "events"])
    .where(of_thread(logs), logs.c.number == bindparam("number"))
    .order_by(logs.c.position)
    .limit(bindparam("most"))
)


@cache
def _log_tails(count: int) -> ClauseElement:
    tails = (
        and_(
            of_thread(logs, str(index)),
            logs.c.number == bindparam(f"number{index}"),
            logs.c.position >= bindparam(f"position{index}"),
        )
        for index in range(count)
    )
    return select(*logs.c["thread_key", "number", "position", "events"]).where(or_(*tails))
