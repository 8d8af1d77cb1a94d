"""The writes of one instance's heartbeat, on a link that nothing else uses."""

import asyncio

from sqlalchemy import text

from threadkeep.store.database import Database, answer_to
from threadkeep.store.probe import can_write
from threadkeep.store.sql import Query
from threadkeep.store.tables import SCHEMA_VERSION, instances
from threadkeep.store.writes import upsert

_BEAT = upsert(instances, lambda _: {"beat": instances.c.beat + text("1")})
_BEGIN = Query(text("BEGIN"))


class Pulse:
    """Once it is closed, another event loop may use it."""

    def __init__(self, database: Database, instance: str) -> None:
        key = bytes.fromhex(instance)
        self._beat = Query(_BEAT[database.kind], [(key, 0, SCHEMA_VERSION)])
        self._link = database.link(autocommit=True)
        self._elsewhere = next((shard for shard in database.shards if key not in shard), None)

    async def beat(self) -> None:
        await answer_to(lambda: self._link.run([self._beat]))

    async def can_write_elsewhere(self) -> bool:
        """Whether a shard other than the one with the instance's row takes writes."""
        if self._elsewhere is None:
            return False
        return await can_write(self._link, self._elsewhere.first, _BEGIN)

    async def aclose(self) -> None:
        await self._link.close()
        await asyncio.sleep(0)  # A socket closes in the next iteration.
