"""Reads of threads' rows across users, and of all of one user's, deleted ones too."""

from collections.abc import AsyncIterator, Collection
from functools import cache
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, func, select

from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.paging import (
    Position,
    Whose,
    ascending,
    descending,
    of_whom,
    position_values,
)
from threadkeep.store.queries import ListedThread, listed
from threadkeep.store.tables import threads

_AT_ONCE = 200
_LISTED = threads.c["app", "user_id", "thread_id", "record", "updated_at", "thread_key"]
_BY_CHANGE = list(threads.c["changed_at", "user_key", "thread_key"])
_BY_KEY = list(threads.primary_key)


class UserThread(NamedTuple):
    app: str
    user_id: str
    listed: ListedThread
    position: Position

    @property
    def key(self) -> ThreadKey:
        """That of a deleted thread has only its digests."""
        return ThreadKey(self.app, self.user_id, self.listed.thread_id, *self.position[-2:])


class Overview:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def by_change(
        self, whose: Whose, needle: bytes, most: int, before: Position | None
    ) -> list[UserThread]:
        """The one that was last changed first."""
        values = whose.values | position_values(before or (2**62, b"", b""))
        return await self._read(
            _by_change(whose.columns), values | {"needle": needle, "most": most}
        )

    async def live(self, whose: Whose, most: int, after: Position | None) -> list[UserThread]:
        values = whose.values | position_values(after or (b"", b"")) | {"most": most}
        return await self._read(_live(whose.columns), values)

    async def count(self, user_key: bytes) -> int:
        [(count,)] = await self._execute(_COUNT, {"user": user_key})
        return int(count)

    async def all_of(self, user_key: bytes) -> AsyncIterator[list[UserThread]]:
        after: Position = (b"",)
        values = {"user": user_key, "most": _AT_ONCE}
        while rows := await self._read(_OF_USER, values | position_values(after)):
            after = rows[-1].position[-1:]
            yield rows

    async def some_of(self, user_key: bytes, thread_keys: Collection[bytes]) -> list[UserThread]:
        return await self._read(_SOME_OF_USER, {"user": user_key, "threads": sorted(thread_keys)})

    async def changed_since(
        self, time: int, user_keys: Collection[bytes], most: int
    ) -> list[tuple[bytes, bytes, int]]:
        """The digests and versions of the threads of some users, who are on one shard."""
        users = sorted(user_keys)
        values = {"time": time, "user": users[0], "users": users, "most": most}
        return [
            (user, thread, version)
            for user, thread, version in await self._execute(_CHANGED, values)
        ]

    async def _read(self, statement: ClauseElement, values: dict[str, object]) -> list[UserThread]:
        return [
            UserThread(_text(row[0]), _text(row[1]), listed(*row[2:6]), tuple(row[6:]))
            for row in await self._execute(statement, values)
        ]


def _text(name: bytes) -> str:
    return name.decode(errors="replace")


_IS_USERS = threads.c.user_key == bindparam("user")
_COUNT = select(func.count(threads.c.updated_at)).where(_IS_USERS)
_ROWS_OF_USER = select(*_LISTED, *(column.label(None) for column in _BY_KEY)).where(_IS_USERS)
_OF_USER = ascending(_ROWS_OF_USER, [threads.c.thread_key], is_first=False)
_SOME_OF_USER = _ROWS_OF_USER.where(threads.c.thread_key.in_(bindparam("threads", expanding=True)))
_CHANGED = (
    select(*threads.c["user_key", "thread_key", "version"])
    .where(threads.c.changed_at >= bindparam("time"))
    .where(threads.c.user_key.in_(bindparam("users", expanding=True)))
    .order_by(threads.c.changed_at.desc())
    .limit(bindparam("most"))
    .with_hint(threads, "FORCE INDEX (threads_by_change)", "mysql")
)


@cache
def _by_change(whose: tuple[str, ...]) -> ClauseElement:
    rows = select(*_LISTED, *(column.label(None) for column in _BY_CHANGE)).where(
        *of_whom(threads, whose),
        threads.c.updated_at.is_not(None),
        func.instr(threads.c.record, bindparam("needle")) > 0,
    )
    return descending(rows, _BY_CHANGE, is_first=False)


@cache
def _live(whose: tuple[str, ...]) -> ClauseElement:
    rows = (
        select(*_LISTED, *(column.label(None) for column in _BY_KEY))
        # Unlike IS NOT NULL, SQLite takes this for a range of the index.
        .where(threads.c.owner > bindparam("nobody", b""), threads.c.live.is_not(None))
        .where(*of_whom(threads, whose))
        .with_hint(threads, "FORCE INDEX (threads_by_owner)", "mysql")
    )
    return ascending(rows, _BY_KEY, is_first=False)
