"""Queries across all users: which instances there are, what each owns, and what is idle."""

from collections.abc import AsyncIterator

from sqlalchemy import bindparam, delete, or_, select

from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.shards import Shard
from threadkeep.store.sql import Rows
from threadkeep.store.tables import instances, threads

_BEATS = select(*instances.c["id", "beat"])
_LEAVE = delete(instances).where(instances.c.id == bindparam("instance"))
_OWNERS = select(threads.c.owner).distinct().where(threads.c.owner.is_not(None))
_OWNED = select(*threads.c["app", "user_id", "thread_id"]).where(
    threads.c.owner == bindparam("instance")
)
_STOPPING = (
    _OWNED.add_columns(threads.c.live)
    .where(threads.c.stopping == bindparam("yes", True))
    .where(threads.c.user_key.between(bindparam("user"), bindparam("last")))
    .with_hint(threads, "FORCE INDEX (threads_by_owner)", "mysql")
)


_NEXT_THREADS = (
    select(*threads.c["app", "user_id", "thread_id", "user_key", "thread_key", "updated_at"])
    .where(
        threads.c.user_key >= bindparam("user"),
        or_(threads.c.user_key > bindparam("user"), threads.c.thread_key > bindparam("thread")),
    )
    .order_by(*threads.primary_key)
    .limit(1000)
)


class Instances:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def beats(self) -> dict[str, int | None]:
        """Each instance's count of heartbeats, or None for an owner that has no row."""
        owners = dict.fromkeys(owner.hex() for (owner,) in await self._execute(_OWNERS))
        return owners | {name.hex(): beat for name, beat in await self._execute(_BEATS)}

    async def leave(self, instance: str) -> None:
        await self._execute(_LEAVE, {"instance": bytes.fromhex(instance)})

    async def owned(self, instance: str) -> list[ThreadKey]:
        return _keys(await self._execute(_OWNED, {"instance": bytes.fromhex(instance)}))

    async def stopping(self, instance: str, shard: Shard) -> list[tuple[ThreadKey, int]]:
        """The live runs of an instance that were stopped through another."""
        values = {"instance": bytes.fromhex(instance), "user": shard.first, "last": shard.last}
        rows = await self._execute(_STOPPING, values)
        return [(key, row[-1]) for key, row in zip(_keys(rows), rows, strict=True)]

    async def unused_since(self, time: int) -> AsyncIterator[ThreadKey]:
        """Every thread whose last run is older. It goes through all of them, in short reads."""
        after = {"user": b"", "thread": b""}
        while rows := await self._execute(_NEXT_THREADS, after):
            *_, after["user"], after["thread"], _ = rows[-1]
            for key in _keys([row for row in rows if row[-1] and row[-1] < time]):
                yield key


def _keys(rows: Rows) -> list[ThreadKey]:
    return [ThreadKey.of(*(name.decode(errors="replace") for name in row[:3])) for row in rows]
