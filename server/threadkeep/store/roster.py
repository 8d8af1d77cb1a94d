"""Queries across all users: which instances there are, what each owns, and what is idle."""

from collections.abc import AsyncIterator

from sqlalchemy import Executable, bindparam, delete, or_, select
from sqlalchemy.dialects import mysql, sqlite

from threadkeep.store.database import Database, Rows
from threadkeep.store.records import ThreadKey
from threadkeep.store.tables import instances, threads

_NEXT_BEAT = {"beat": instances.c.beat + 1}
_BEAT: dict[str, Executable] = {
    "mysql": mysql.insert(instances).on_duplicate_key_update(_NEXT_BEAT),
    "sqlite": sqlite.insert(instances).on_conflict_do_update(
        index_elements=["id"], set_=_NEXT_BEAT
    ),
}
_BEATS = select(instances)
_LEAVE = delete(instances).where(instances.c.id == bindparam("instance"))
_OWNERS = select(threads.c.owner).distinct().where(threads.c.owner.is_not(None))
_OWNED = select(*threads.c["app", "user_id", "thread_id"]).where(
    threads.c.owner == bindparam("instance")
)
_STOPPING = _OWNED.add_columns(threads.c.live).where(threads.c.stopping == bindparam("yes", True))


_NEXT_THREADS = (
    select(*threads.c["app", "user_id", "thread_id", "user_key", "thread_key", "updated_at"])
    .where(
        threads.c.user_key >= bindparam("user"),
        or_(threads.c.user_key > bindparam("user"), threads.c.thread_key > bindparam("thread")),
    )
    .order_by(*threads.primary_key)
    .limit(1000)
)


class Roster:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        self._beat = _BEAT[database.statements.dialect.name]

    async def beat(self, instance: str) -> None:
        await self._execute(self._beat, {"id": bytes.fromhex(instance), "beat": 0})

    async def beats(self) -> dict[str, int | None]:
        """Each instance's count of heartbeats, or None for an owner that has no row."""
        owners: dict[str, int | None] = {
            row.owner.hex(): None for row in await self._execute(_OWNERS)
        }
        return owners | {row.id.hex(): row.beat for row in await self._execute(_BEATS)}

    async def leave(self, instance: str) -> None:
        await self._execute(_LEAVE, {"instance": bytes.fromhex(instance)})

    async def owned(self, instance: str) -> list[ThreadKey]:
        return _keys(await self._execute(_OWNED, {"instance": bytes.fromhex(instance)}))

    async def stopping(self, instance: str) -> list[tuple[ThreadKey, int]]:
        """The live runs of an instance that were stopped through another."""
        rows = await self._execute(_STOPPING, {"instance": bytes.fromhex(instance)})
        return [(key, row.live) for key, row in zip(_keys(rows), rows, strict=True)]

    async def unused_since(self, time: int) -> AsyncIterator[ThreadKey]:
        """Every thread whose last run is older. It goes through all of them, in short reads."""
        after = {"user": b"", "thread": b""}
        while rows := await self._execute(_NEXT_THREADS, after):
            after = {"user": rows[-1].user_key, "thread": rows[-1].thread_key}
            for key in _keys([row for row in rows if row.updated_at and row.updated_at < time]):
                yield key


def _keys(rows: Rows) -> list[ThreadKey]:
    return [ThreadKey.of(*(name.decode() for name in row[:3])) for row in rows]
