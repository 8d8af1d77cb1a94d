"""Rewrites the rows in which release 0.1.0 stored attachments inline.

Each row is replaced by itself, and only if it still has the length that was read. So the work can
be repeated, shared or broken off at any point, and commits no version of the thread.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Integer,
    LargeBinary,
    Table,
    bindparam,
    func,
    or_,
    select,
    update,
)

from threadkeep.agui.attachments import LEAST_BASE64
from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.records import LogRow
from threadkeep.store.tables import items, logs, runs, threads

# A compressed row that is shorter is not read. That spares a long thread thousands of statements,
# and misses only the copies, in logs and patches, of something as blank as a run of zeros.
_LEAST_COMPRESSED = LEAST_BASE64 // 16


class OlderRows:
    def __init__(self, database: Database, key: ThreadKey) -> None:
        self._execute, self._key = database.execute, key

    async def long_runs(self) -> list[int]:
        return [number for (number,) in await self._run(_LONG_RUNS)]

    async def run(self, number: int) -> tuple[bytes, bytes | None]:
        """Its piece, and its patch to the state."""
        rows = await self._run(_RUN, run=number)
        return (rows[0][0], rows[0][1]) if rows else (b"", None)

    async def replace_run(self, number: int, old: bytes, piece: bytes, state: bytes | None) -> None:
        await self._run(_REPLACE_RUN, run=number, was=len(old), new=piece, patch=state)

    async def long_logs(self) -> Sequence[tuple[int, int]]:
        """The run and the position of each."""
        return await self._run(_LONG_LOGS)

    async def log(self, number: int, position: int) -> LogRow:
        rows = await self._run(_LOG, run=number, at=position)
        return LogRow(number, position, rows[0][0] if rows else b"")

    async def replace_log(self, old: LogRow, events: bytes) -> None:
        where = {"run": old.number, "at": old.position, "was": len(old.events)}
        await self._run(_REPLACE_LOG, new=events, **where)

    async def item(self, number: int) -> bytes:
        rows = await self._run(_ITEM, item=number)
        return bytes(rows[0][0]) if rows else b""

    async def replace_item(self, number: int, request: bytes) -> None:
        await self._run(_REPLACE_ITEM, item=number, new=request)

    async def replace_state(self, version: int, state: bytes) -> None:
        await self._run(_REPLACE_STATE, was=version, new=state)

    async def _run(self, statement: Any, **values: Any) -> Sequence[Any]:
        return await self._execute(statement, bind(self._key, **values))


def _is_long(column: Column[Any], least: int) -> ColumnElement[bool]:
    return func.length(column) >= least


def _row(table: Table, name: str) -> tuple[ColumnElement[bool], ...]:
    return of_thread(table), table.c.number == bindparam(name)


_NEW, _WAS = bindparam("new", type_=LargeBinary), bindparam("was", type_=Integer)
_LONG_RUNS = select(runs.c.number).where(
    of_thread(runs),
    or_(_is_long(runs.c.piece, LEAST_BASE64), _is_long(runs.c.state, _LEAST_COMPRESSED)),
)
_RUN = select(*runs.c["piece", "state"]).where(*_row(runs, "run"))
_REPLACE_RUN = (
    update(runs)
    .where(*_row(runs, "run"), func.length(runs.c.piece) == _WAS)
    .values(piece=_NEW, state=bindparam("patch"))
)
_LONG_LOGS = select(*logs.c["number", "position"]).where(
    of_thread(logs), _is_long(logs.c.events, _LEAST_COMPRESSED)
)
_LOG_ROW = *_row(logs, "run"), logs.c.position == bindparam("at")
_LOG = select(logs.c.events).where(*_LOG_ROW)
_REPLACE_LOG = update(logs).where(*_LOG_ROW, func.length(logs.c.events) == _WAS).values(events=_NEW)
_ITEM = select(items.c.request).where(*_row(items, "item"))
_REPLACE_ITEM = update(items).where(*_row(items, "item")).values(request=_NEW)
_REPLACE_STATE = (
    update(threads).where(of_thread(threads), threads.c.version == _WAS).values(state=_NEW)
)
