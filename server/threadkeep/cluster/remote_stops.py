"""Obeys the stops that other instances have committed for this one's runs."""

import asyncio

from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.store.database import Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.shards import Shard

_POLL_WITH_PEERS, _POLL_ALONE = 0.08, 0.5


async def obey_stops_forever(
    instance: str, instances: Instances, registry: Registry, remote_runs: RemoteRuns, shard: Shard
) -> None:
    while True:
        await asyncio.sleep(_POLL_WITH_PEERS if remote_runs.has_peers else _POLL_ALONE)
        try:
            for key, number in await instances.stopping(instance, shard) if registry.live else ():
                if (live := registry.live.get(key)) and live.run.number == number:
                    live.stop()
        except Unavailable:
            await asyncio.sleep(1)
