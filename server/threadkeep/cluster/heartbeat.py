"""Shows the other instances that this one is alive, by counting up in its row.

It has a connection and a thread of its own, so that neither a full pool nor a busy event loop
makes the instance look dead.
"""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic

from threadkeep.store.database import Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.pulse import Pulse
from threadkeep.store.spool import Spool
from threadkeep.tasks import in_own_thread
from threadkeep.threads.threads import Threads

BEAT_SECONDS = 2
_RETRY_SECONDS = 0.5
# An event loop that stands still for this long is not busy but stuck, and its runs are given up.
STUCK_SECONDS = 60


class Heartbeat:
    def __init__(self, threads: Threads, instances: Instances, pulse: Pulse, spool: Spool) -> None:
        # Whether the last beat was stored; and whether that, or else a write to another shard, was.
        self._is_beating = self.is_connected = False
        # How many of our own beats have failed.
        self.failures = 0
        self._threads, self._instances, self._pulse, self._spool = threads, instances, pulse, spool
        self._loop_ran_at = monotonic()

    async def join(self) -> None:
        async with aclosing(self._pulse):
            await self._pulse.beat()
        self._is_beating = self.is_connected = True

    async def beat_forever(self) -> None:
        self._loop_ran_at = monotonic()
        async with asyncio.TaskGroup() as group:
            group.create_task(in_own_thread(self._keep_beating, "heartbeat"))
            while True:
                await asyncio.sleep(BEAT_SECONDS)
                self._loop_ran_at = monotonic()

    async def leave(self) -> None:
        """Without a row, whatever this instance still owns is taken over at once."""
        # What is in the spool is worth the wait for a successor on this machine.
        if self._is_beating and not self._spool.size:
            with suppress(Unavailable):
                await self._instances.leave(self._threads.instance)

    async def _keep_beating(self) -> None:
        async with aclosing(self._pulse):
            while True:
                await asyncio.sleep(BEAT_SECONDS if self._is_beating else _RETRY_SECONDS)
                if monotonic() - self._loop_ran_at < STUCK_SECONDS:
                    await self._beat()

    async def _beat(self) -> None:
        try:
            async with asyncio.timeout(BEAT_SECONDS):
                await self._pulse.beat()
        except Unavailable, TimeoutError:
            self._threads.doubt()  # So that doubts outlast an outage of any length.
            self.failures += 1
            self._is_beating = False
            self.is_connected = await self._pulse.can_write_elsewhere()
        else:
            self._is_beating = self.is_connected = True
