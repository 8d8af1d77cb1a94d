"""The threads that the search index lags behind, and how far the sweep of older ones has come."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, delete, func, select, tuple_, update

from threadkeep.store.database import Database
from threadkeep.store.paging import ascending, position_values
from threadkeep.store.search_index import Digests
from threadkeep.store.shards import Shard
from threadkeep.store.tables import instances, search_backlog, search_sweeps, threads
from threadkeep.store.writes import insert_if_absent, upsert

# A thread's digests, and one of its versions.
Note = tuple[bytes, bytes, int]
# A sweep's position once it has passed every thread.
SWEPT = b"\xff" * 32

_SWEEP = b"the only sweep.."
# The first schema whose instances add to the backlog.
_FIRST_SCHEMA = 4


class SearchBacklog:
    def __init__(self, database: Database) -> None:
        self._execute, self._kind = database.execute, database.kind

    async def newest(self, shard: Shard, instance: str, most: int) -> list[Note]:
        """An instance's notes on the threads that were last active, so that imports come last."""
        values = _on(shard) | {"whose": bytes.fromhex(instance), "most": most}
        return [
            (user, thread, version)
            for user, thread, version in await self._execute(_NEWEST, values)
        ]

    async def add(self, keys: Collection[Digests], instance: str) -> None:
        if keys:
            rows = [(*key, 0, bytes.fromhex(instance), 0) for key in sorted(keys)]
            await self._execute(_ADD[self._kind], rows)

    async def drop(self, notes: Sequence[Note]) -> None:
        await self._execute(_DROP, {"keys": sorted(notes)})

    async def indexers(self, shard: Shard) -> set[str]:
        return {name.hex() for (name,) in await self._execute(_INDEXERS, _on(shard))}

    async def hand_over(self, shard: Shard, old: str, new: str) -> None:
        names = {"whose": bytes.fromhex(old), "heir": bytes.fromhex(new)}
        await self._execute(_HAND_OVER, _on(shard) | names)

    async def has_older_instances(self) -> bool:
        [(oldest,)] = await self._execute(_OLDEST_SCHEMA)
        return oldest is not None and oldest < _FIRST_SCHEMA

    async def sweep_position(self) -> bytes:
        """The digests of the last thread that was swept, joined."""
        rows = await self._execute(_POSITION, {"id": _SWEEP})
        return bytes(rows[0][0]) if rows else b""

    async def set_sweep_position(self, position: bytes) -> None:
        await self._execute(_SET_POSITION[self._kind], [(_SWEEP, position)])

    async def threads_after(self, position: bytes, most: int) -> list[Digests]:
        values = position_values((position[:16], position[16:])) | {"most": most}
        return [(user, thread) for user, thread in await self._execute(_THREADS, values)]


def _on(shard: Shard) -> dict[str, object]:
    return {"user": shard.first, "last": shard.last}


_notes = search_backlog.c
_ON_SHARD = _notes.user_key.between(bindparam("user"), bindparam("last"))
_OF_INSTANCE = _notes.instance == bindparam("whose")
_NEWEST = (
    select(*search_backlog.primary_key)
    .where(_ON_SHARD, _OF_INSTANCE)
    .order_by(_notes.active_at.desc())
    .limit(bindparam("most"))
    .with_hint(search_backlog, "FORCE INDEX (search_backlog_by_instance)", "mysql")
)
_ADD = insert_if_absent(search_backlog)
_DROP = delete(search_backlog).where(
    tuple_(*search_backlog.primary_key).in_(bindparam("keys", expanding=True))
)
_INDEXERS = select(_notes.instance).distinct().where(_ON_SHARD)
_HAND_OVER = (
    update(search_backlog).where(_ON_SHARD, _OF_INSTANCE).values(instance=bindparam("heir"))
)
_OLDEST_SCHEMA = select(func.min(instances.c.schema_version))
_POSITION = select(search_sweeps.c.position).where(search_sweeps.c.id == bindparam("id"))
_SET_POSITION = upsert(search_sweeps, lambda new: {"position": new.position})
_THREADS = ascending(select(*threads.primary_key), list(threads.primary_key), is_first=False)
