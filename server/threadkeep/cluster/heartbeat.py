"""Shows the other instances that this one is alive, by counting up in its row."""

import asyncio
from contextlib import suppress

from threadkeep.store.database import Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.spool import Spool
from threadkeep.threads.threads import Threads

BEAT_SECONDS = 2


class Heartbeat:
    def __init__(self, threads: Threads, instances: Instances, spool: Spool) -> None:
        self.is_connected = False
        # How many of our own beats have failed.
        self.failures = 0
        self._threads, self._instances, self._spool = threads, instances, spool

    async def beat(self) -> None:
        await self._instances.beat(self._threads.instance)
        self.is_connected = True

    async def beat_forever(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                async with asyncio.timeout(BEAT_SECONDS):
                    await self.beat()
            except (Unavailable, TimeoutError):
                self._threads.doubt()  # So that doubts outlast an outage of any length.
                self.is_connected = False
                self.failures += 1

    async def leave(self) -> None:
        """Without a row, whatever this instance still owns is taken over at once."""
        # What is in the spool is worth the wait for a successor on this machine.
        if self.is_connected and not self._spool.size:
            with suppress(Unavailable):
                await self._instances.leave(self._threads.instance)
