"""The caps that greedy callers are tested under do catch what they are for."""

import aiohttp
import pytest

from tests.support.caps import capped, neighbour
from tests.support.waiting import until


async def test_a_server_past_its_memory_is_killed_and_its_neighbour_fails(spawn, agent):
    keep = await spawn()
    async with capped(keep) as usage, neighbour(keep, agent) as tokens:
        await until(lambda: tokens.count > 2)
    assert 20 < usage.peak_mib < 600

    async def outgrow():
        async with neighbour(keep, agent):
            with pytest.raises(AssertionError, match="MiB of 20"):
                async with capped(keep, mib=20):
                    await keep.child.wait()

    with pytest.raises((aiohttp.ClientError, ConnectionError)):
        await outgrow()
