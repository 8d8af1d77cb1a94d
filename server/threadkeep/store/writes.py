"""The statements of one transaction: one for each table, however many threads share it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    Dialect,
    Executable,
    Table,
    and_,
    bindparam,
    case,
    delete,
    func,
    insert,
    or_,
    select,
    tuple_,
)
from sqlalchemy import text as sql
from sqlalchemy.dialects import mysql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection

from threadkeep.store.queries import bind, bind_all, of_thread, of_threads
from threadkeep.store.records import Change, LogRow, ThreadKey
from threadkeep.store.tables import edits, items, logs, runs, threads


class Append(NamedTuple):
    """More events of a live run."""

    key: ThreadKey
    number: int
    rows: Sequence[LogRow]


async def write(
    connection: AsyncConnection, changes: Sequence[Change], appends: Sequence[Append]
) -> list[Append]:
    """Write all that, except the appends to runs that are no longer live, which it returns.

    Raises IntegrityError if a thread is not at the version that its change follows.
    """
    if changes:
        await _replace_threads(connection, changes)
    live = await _lock_live_runs(connection, appends) if appends else set()
    accepted = [each for each in appends if (each.key.thread_key, each.number) in live]

    if compacted := [change for change in changes if change.compacts]:
        values: dict[str, Any] = {}
        for index, change in enumerate(compacted):
            values |= bind(change.key, str(index), number=change.compacts)
        await connection.execute(_delete_flushes(len(compacted)), values)
    for change in changes:
        if change.erases:
            first, last = change.erases
            for statement in _ERASE:
                await connection.execute(statement, bind(change.key, first=first, last=last))
    if old := [(*_ids(change.key).values(), n) for change in changes for n in change.old_items]:
        await connection.execute(_DELETE_ITEMS, {"items": old})
    if new := [
        _ids(change.key) | {"number": number, "request": request}
        for change in changes
        for number, request in change.new_items.items()
    ]:
        await connection.execute(_INSERT_ITEMS, new)
    if new := [
        _ids(change.key) | {"life": change.thread.tree.first, "number": number, "data": data}
        for change in changes
        for number, data in change.edits.items()
    ]:
        await connection.execute(_INSERT_EDITS, new)
    if rows := [_row(change.key, run) for change in changes for run in change.runs]:
        await connection.execute(_INSERT_RUNS, rows)
    rows = [_row(change.key, row) for change in changes for row in change.logs]
    if rows := rows + [_row(each.key, row) for each in accepted for row in each.rows]:
        await connection.execute(_INSERT_LOGS[connection.dialect.name], rows)
    return [each for each in appends if (each.key.thread_key, each.number) not in live]


async def _replace_threads(connection: AsyncConnection, changes: Sequence[Change]) -> None:
    values: list[object] = []
    # Rows are locked in key order, since no deadlock is detected across shards.
    for change in sorted(changes, key=lambda each: (each.key.user_key, each.key.thread_key)):
        key, thread = change.key, change.thread
        values += (
            *(key.user_key, key.thread_key),
            *(key.app.encode(), key.user_id.encode(), key.thread_id.encode()),
            *(thread.version, thread.updated_at or None, thread.tip, thread.live),
            *(thread.owner and bytes.fromhex(thread.owner), thread.stopping),
            *(msgspec.json.encode(thread), change.state),
        )
    await connection.exec_driver_sql(_upsert(connection.dialect, len(changes)), tuple(values))


async def _lock_live_runs(
    connection: AsyncConnection, appends: Sequence[Append]
) -> set[tuple[bytes, int]]:
    """The lock holds off any ending until these events are in, so none can come after one."""
    rows = await connection.execute(_LOCK_LIVE, bind_all(each.key for each in appends))
    return {(thread_key, live) for thread_key, live in rows}


def _ids(key: ThreadKey) -> dict[str, Any]:
    return {"user_key": key.user_key, "thread_key": key.thread_key}


def _row(key: ThreadKey, row: NamedTuple) -> dict[str, Any]:
    return _ids(key) | row._asdict()


def insert_if_absent(table: Table) -> dict[str, Executable]:
    """By dialect. Core's form for MySQL has an alias, with which aiomysql sends each row alone."""
    names = table.c.keys()
    values = ", ".join(f":{name}" for name in names)
    in_mysql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({values})"
    return {
        "mysql": sql(f"{in_mysql} ON DUPLICATE KEY UPDATE {names[-1]} = {names[-1]}"),
        "sqlite": sqlite.insert(table).on_conflict_do_nothing(),
    }


_INSERT_RUNS = insert(runs)
_INSERT_ITEMS = insert(items)
_DELETE_ITEMS = delete(items).where(
    tuple_(*items.primary_key).in_(bindparam("items", expanding=True))
)
_ERASE = [
    delete(table).where(
        of_thread(table), table.c.number.between(bindparam("first"), bindparam("last"))
    )
    for table in (runs, logs)
]
_LOCK_LIVE = (
    select(*threads.c["thread_key", "live"]).where(of_threads(threads)).with_for_update(read=True)
)
_INSERT_EDITS = insert(edits)
# A row that is there already was written by an attempt whose reply was lost.
_INSERT_LOGS = insert_if_absent(logs)


@cache
def _delete_flushes(count: int) -> Executable:
    each_run = (
        and_(of_thread(logs, str(index)), logs.c.number == bindparam(f"number{index}"))
        for index in range(count)
    )
    return delete(logs).where(or_(*each_run), logs.c.position > 0)


@cache
def _upsert(dialect: Dialect, count: int) -> str:
    """Compiled here because SQLAlchemy does not cache statements with several rows."""
    rows: list[dict[str, Any]] = [
        {c.name: bindparam(f"{c.name}{i}") for c in threads.c} for i in range(count)
    ]

    def updates(new: Any) -> dict[str, Any]:
        plain = ("updated_at", "tip", "live", "owner", "stopping", "record")
        return {name: new[name] for name in plain} | {
            "state": func.coalesce(new.state, threads.c.state),
            # NULL, which the column refuses, unless this is the very next version.
            "version": case((threads.c.version + sql("1") == new.version, new.version)),
        }

    if dialect.name == "mysql":
        in_mysql = mysql.insert(threads).values(rows)
        return str(
            in_mysql.on_duplicate_key_update(updates(in_mysql.inserted)).compile(None, dialect)
        )
    in_sqlite = sqlite.insert(threads).values(rows)
    upsert = in_sqlite.on_conflict_do_update(
        index_elements=threads.primary_key, set_=updates(in_sqlite.excluded)
    )
    return str(upsert.compile(None, dialect))
