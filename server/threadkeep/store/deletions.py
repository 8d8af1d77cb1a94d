"""Notices that threads have been erased, by which every instance learns to drop its copies."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, or_, select, tuple_

from threadkeep.store.database import Database
from threadkeep.store.tables import deletions

_AT_ONCE = 1000
_NEXT = (
    select(deletions)
    .where(
        deletions.c.user_key >= bindparam("user"),
        or_(
            deletions.c.user_key > bindparam("user"),
            deletions.c.thread_key > bindparam("thread"),
            and_(
                deletions.c.thread_key == bindparam("thread"),
                deletions.c.version > bindparam("version"),
            ),
        ),
    )
    .order_by(*deletions.primary_key)
    .limit(_AT_ONCE)
)
_DROP = delete(deletions).where(
    tuple_(*deletions.primary_key).in_(bindparam("notices", expanding=True))
)


class Notice(NamedTuple):
    user_key: bytes
    thread_key: bytes
    version: int


class Deletions:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def notices(self) -> list[Notice]:
        found: list[Notice] = []
        while True:
            user, thread, version = found[-1] if found else (b"", b"", 0)
            rows = await self._execute(_NEXT, {"user": user, "thread": thread, "version": version})
            found += map(Notice._make, rows)
            if len(rows) < _AT_ONCE:
                return found

    async def drop(self, notices: Sequence[Notice]) -> None:
        for start in range(0, len(notices), _AT_ONCE):
            await self._execute(_DROP, {"notices": notices[start : start + _AT_ONCE]})
