"""The webhooks that have yet to reach a receiver. Each is written with a change of its thread."""

import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, delete, func, select, tuple_, update

from threadkeep.store.database import Database
from threadkeep.store.records import Delivery
from threadkeep.store.shards import Shard
from threadkeep.store.tables import webhook_deliveries as deliveries


class Deliveries:
    """Those that are passed together must be on one shard."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def claim(
        self, shard: Shard, receiver: bytes, now: int, until: int, most: int
    ) -> list[Delivery]:
        """Take those that have been due longest, so that no other instance does `until` a time."""
        values = _of(shard, receiver) | {"now": now, "most": most}
        if not (keys := sorted(map(tuple, await self._execute(_DUE, values)))):
            return []
        claim = {"keys": keys, "now": now, "until": until, "token": secrets.randbits(63)}
        await self._execute(_CLAIM, claim)
        return [Delivery(*row) for row in await self._execute(_CLAIMED, claim)]

    async def put_off(self, failed: Sequence[Delivery], attempts: int, until: int) -> None:
        await self._execute(_PUT_OFF, _keys(failed) | {"count": attempts, "until": until})

    async def drop(self, settled: Sequence[Delivery]) -> None:
        await self._execute(_DROP, _keys(settled))

    async def count(self, shard: Shard, receiver: bytes) -> int:
        [(count,)] = await self._execute(_COUNT, _of(shard, receiver))
        return int(count)

    async def overdue(self, shard: Shard, time: int, most: int) -> list[Delivery]:
        """Those of any receiver that have been due since before a time."""
        values = {"user": shard.first, "last": shard.last, "now": time, "most": most}
        return [Delivery(*row) for row in await self._execute(_OVERDUE, values)]


def _of(shard: Shard, receiver: bytes) -> dict[str, Any]:
    return {"user": shard.first, "last": shard.last, "whose": receiver}


def _keys(some: Sequence[Delivery]) -> dict[str, Any]:
    return {"keys": sorted(each[:4] for each in some)}


_LISTED = tuple_(*deliveries.primary_key).in_(bindparam("keys", expanding=True))
_ON_SHARD = deliveries.c.user_key.between(bindparam("user"), bindparam("last"))
_OF_RECEIVER = deliveries.c.receiver == bindparam("whose")
_IS_DUE = deliveries.c.due_at <= bindparam("now")
_DUE = (
    select(*deliveries.primary_key)
    .where(_ON_SHARD, _OF_RECEIVER, _IS_DUE)
    .order_by(deliveries.c.due_at)
    .limit(bindparam("most"))
    .with_hint(deliveries, "FORCE INDEX (webhook_deliveries_by_due)", "mysql")
)
_CLAIM = (
    update(deliveries)
    .where(_LISTED, _IS_DUE)
    .values(due_at=bindparam("until"), claim=bindparam("token"))
)
_CLAIMED = select(deliveries).where(_LISTED, deliveries.c.claim == bindparam("token"))
_PUT_OFF = (
    update(deliveries).where(_LISTED).values(due_at=bindparam("until"), attempts=bindparam("count"))
)
_DROP = delete(deliveries).where(_LISTED)
_COUNT = select(func.count()).where(_ON_SHARD, _OF_RECEIVER)
_OVERDUE = select(deliveries).where(_ON_SHARD, _IS_DUE).limit(bindparam("most"))
