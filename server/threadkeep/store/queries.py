"""Every read. Each is one statement in autocommit, built once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Table,
    and_,
    bindparam,
    func,
    literal_column,
    null,
    or_,
    select,
    tuple_,
    union_all,
)

from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import thread_record
from threadkeep.store.database import Database
from threadkeep.store.gathering import Gathering
from threadkeep.store.records import LogRow
from threadkeep.store.sql import Query
from threadkeep.store.tables import items, logs, runs, threads

RunColumn = Literal["piece", "ids", "summary", "state"]
Cells = dict[RunColumn, dict[int, bytes | None]]

_ALL = 2**31 - 1
_LONGEST_LIST = 64


def of_thread(table: Table, suffix: str = "") -> ColumnElement[bool]:
    return and_(
        table.c.user_key == bindparam(f"user{suffix}"),
        table.c.thread_key == bindparam(f"thread{suffix}"),
    )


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
    cells: Cells


class ListedThread(NamedTuple):
    thread_id: str
    # None if its record is damaged.
    thread: Thread | None
    updated_at: int
    thread_key: bytes


class Queries:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        self._dialect = database.kind
        self._shard_of, read = database.shard_of, partial(_read_rows, database)
        self._rows = {shard: Gathering(read, database.tasks) for shard in database.shards}

    async def head(self, key: ThreadKey, columns: tuple[RunColumn, ...], most: int | None) -> Head:
        """With all runs, or the newest `most` up to the tip. Some may be of other branches."""
        if not columns:
            record, state = await self._rows[self._shard_of(key.user_key)].get(key) or (None, None)
            return Head(Thread() if record is None else thread_record.load(record), state, {})
        statement = _head(columns, self._dialect, is_whole=not most)
        rows = await self._execute(statement, bind(key, most=most))
        first, second = {row[0]: row[1] for row in rows}, {row[0]: row[2] for row in rows}
        if 0 not in first:
            return Head(Thread(), None, {})
        thread, state = thread_record.load(first.pop(0)), second.pop(0)
        return Head(thread, state, dict(zip(columns, (first, second), strict=False)))

    async def runs(
        self, key: ThreadKey, column: RunColumn, numbers: Sequence[int]
    ) -> dict[int, bytes | None]:
        """One column of these runs, and perhaps of runs between them."""
        listed = len(numbers) <= _LONGEST_LIST
        which = {"numbers": numbers} if listed else {"low": min(numbers), "high": max(numbers)}
        rows = await self._execute(_runs(column, listed), bind(key) | which)
        return dict(rows)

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

    async def items(self, key: ThreadKey, numbers: Sequence[int]) -> dict[int, bytes]:
        rows = await self._execute(_ITEMS, bind(key, numbers=numbers)) if numbers else []
        return dict(rows)

    async def threads(
        self, user_key: bytes, most: int, before: tuple[int, bytes] | None
    ) -> list[ListedThread]:
        """A user's threads, newest first, from before an (updated_at, thread key)."""
        time, thread_key = before or (2**62, b"")
        values = {"user": user_key, "time": time, "thread": thread_key, "most": most}
        rows = await self._execute(_THREADS, values)
        return [_listed(*row) for row in rows]

    async def remains(self, key: ThreadKey) -> tuple[int, int, list[int]]:
        """Without its record: a thread's version, its last run's number, and its items' numbers."""
        [(version,)] = await self._execute(_VERSION, bind(key))
        [(last,)] = await self._execute(_LAST_RUN, bind(key))
        return version, last or 0, [n for (n,) in await self._execute(_ITEM_NUMBERS, bind(key))]

    async def versions(self, keys: Sequence[ThreadKey]) -> dict[bytes, tuple[int, int | None]]:
        """The version and the live run of each thread, by thread key."""
        found: dict[bytes, tuple[int, int | None]] = {}
        for start in range(0, len(keys), 1000):
            rows = await self._execute(_VERSIONS, bind_all(keys[start : start + 1000]))
            found |= {thread_key: (version, live) for thread_key, version, live in rows}
        return found


def _listed(thread_id: bytes, record: bytes, updated_at: int, thread_key: bytes) -> ListedThread:
    thread = None
    with suppress(thread_record.DamagedThread):
        thread = thread_record.load(record)
    return ListedThread(thread_id.decode(errors="replace"), thread, updated_at, thread_key)


async def _read_rows(
    database: Database, keys: Sequence[ThreadKey]
) -> dict[ThreadKey, tuple[bytes, bytes | None]]:
    named = {key.thread_key: key for key in keys}
    rows = await database.run(Query(_ROWS, bind_all(named.values())))
    return {named[thread_key]: (record, state) for thread_key, record, state in rows}


_ROWS = select(*threads.c["thread_key", "record", "state"]).where(of_threads(threads))
_VERSIONS = select(*threads.c["thread_key", "version", "live"]).where(of_threads(threads))
_VERSION = select(threads.c.version).where(of_thread(threads))
_LAST_RUN = select(func.max(logs.c.number)).where(of_thread(logs))
_ITEM_NUMBERS = select(items.c.number).where(of_thread(items))
_THREADS = (
    select(*threads.c["thread_id", "record", "updated_at", "thread_key"])
    .where(
        threads.c.user_key == bindparam("user"),
        threads.c.updated_at <= bindparam("time"),
        or_(threads.c.updated_at < bindparam("time"), threads.c.thread_key < bindparam("thread")),
    )
    .order_by(threads.c.updated_at.desc(), threads.c.thread_key.desc())
    .limit(bindparam("most"))
    # Left to choose, MySQL may read all of the user's threads by primary key and sort them.
    .with_hint(threads, "FORCE INDEX (threads_by_recency)", "mysql")
)
_ITEMS = select(*items.c["number", "request"]).where(
    of_thread(items), items.c.number.in_(bindparam("numbers", expanding=True))
)
_LOG = (
    select(*logs.c["number", "position", "events"])
    .where(of_thread(logs), logs.c.number == bindparam("number"))
    .order_by(logs.c.position)
    .limit(bindparam("most"))
)


@cache
def _head(columns: tuple[RunColumn, ...], dialect: str, *, is_whole: bool) -> ClauseElement:
    """The thread as row 0, and one or two columns of runs. As a join, MySQL would sort them."""
    thread = select(literal_column("0"), *threads.c["record", "state"]).where(of_thread(threads))
    every = select(*runs.c["number", *columns], *[null()] * (2 - len(columns))).where(
        of_thread(runs)
    )
    if is_whole:
        return union_all(thread, every)
    tip = select(threads.c.tip).where(of_thread(threads)).scalar_subquery()
    newest = (
        every.where(runs.c.number <= tip).order_by(runs.c.number.desc()).limit(bindparam("most"))
    )
    return union_all(thread, select(newest.subquery()) if dialect == "sqlite" else newest)


@cache
def _runs(column: RunColumn, listed: bool) -> ClauseElement:
    which = (
        runs.c.number.in_(bindparam("numbers", expanding=True))
        if listed
        else runs.c.number.between(bindparam("low"), bindparam("high"))
    )
    return select(*runs.c["number", column]).where(of_thread(runs), which)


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
