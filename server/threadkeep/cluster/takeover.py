"""Finds the instances that have died, and takes over the threads that they owned."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from time import monotonic

from threadkeep.cluster.heartbeat import BEAT_SECONDS, Heartbeat
from threadkeep.errors import Error
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.recovery import Recovery
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.store.database import Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.spool import Spool, Spooled
from threadkeep.supervisor import Supervisor
from threadkeep.tasks import for_each
from threadkeep.threads.threads import Threads

logger = logging.getLogger(__name__)

# Counted in our own successful rounds, not in time, or an outage would kill every live run.
_MISSED_BEATS = 4
_THREADS_AT_ONCE = 50
_START_SECONDS = 5


class Takeover:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        recovery: Recovery,
        remote_runs: RemoteRuns,
        heartbeat: Heartbeat,
        instances: Instances,
        spool: Spool,
        supervisor: Supervisor,
        serves: Callable[[str], bool],
        reattach_timeout: float,
    ) -> None:
        """Threads of apps that this instance does not serve are left for those that do."""
        self._threads, self._registry, self._recovery = threads, registry, recovery
        self._remote_runs, self._heartbeat, self._instances = remote_runs, heartbeat, instances
        self._spool, self._supervisor, self._serves = spool, supervisor, serves
        # By owner. Rounds do not wait for these, as one locked thread can make them long.
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._me, self._my_beats, self._my_failures = threads.instance, 0, 0
        self._connected_at, self._patience = monotonic(), reattach_timeout / 2
        # Each peer's last count of beats, and for how many rounds it has stood still.
        self._seen: dict[str, tuple[int, int]] = {}

    async def start(self) -> None:
        """Take over from those that are known to be dead, if that is quick."""
        await self.look_around()
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=_START_SECONDS)

    async def watch_forever(self) -> None:
        """Apart from the heartbeat, which a long takeover must not hold up."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self._let_go_if_cut_off()
            try:
                await self.look_around()
            except Error:
                self._seen.clear()

    async def has_peers(self) -> bool:
        with suppress(Error, TimeoutError):
            await asyncio.wait_for(self.look_around(), BEAT_SECONDS)
        return self._remote_runs.has_peers

    async def look_around(self) -> None:
        for peer in self._spool.abandoned():
            self._begin(peer, partial(self._take_over, peer, died_here=True))

        beats = await self._instances.beats()
        # A row that is gone, or has begun counting again, was deleted by a peer that gave us up.
        mine = beats.pop(self._me, None)
        if self._registry.live and (not mine or mine < self._my_beats):
            self._threads.doubt(BEAT_SECONDS)
        self._my_beats = mine or 0

        self._remote_runs.has_peers = any(beat is not None for beat in beats.values())
        for peer in self._dead_among(beats):
            self._begin(peer, partial(self._take_over, peer, died_here=False))
        if self._threads.is_in_doubt:
            self._begin(self._me, self._check_own_threads)

    def _let_go_if_cut_off(self) -> None:
        """A peer that has the database may have adopted our runs, and would soon fail them."""
        if self._heartbeat.is_connected:
            self._connected_at = monotonic()
        elif self._remote_runs.has_peers and monotonic() - self._connected_at > self._patience:
            for live in self._registry.live.values():
                if live.tether.can_resume:
                    live.let_go(Unavailable())

    def _begin(self, owner: str, work: Callable[[], Awaitable[None]]) -> None:
        async def contained() -> None:
            with self._supervisor.containing("takeover"):
                await work()

        is_wanted = owner == self._me or not self._registry.is_draining
        if is_wanted and owner not in self._under_way:
            task = self._under_way[owner] = self._supervisor.spawn(contained(), "takeover")
            task.add_done_callback(lambda _: self._under_way.pop(owner))

    def _dead_among(self, beats: dict[str, int | None]) -> list[str]:
        # What stopped our own beat may have stopped theirs.
        before = self._seen if self._my_failures == self._heartbeat.failures else {}
        self._seen, self._my_failures = {}, self._heartbeat.failures
        for peer, beat in beats.items():
            last, missed = before.get(peer, (None, 0))
            missed = missed + 1 if beat == last else 0
            if beat is not None and missed < _MISSED_BEATS:
                self._seen[peer] = (beat, missed)
        return [peer for peer in beats if peer not in self._seen]

    async def _take_over(self, peer: str, *, died_here: bool) -> None:
        """A thread that fails keeps its owner and its spool, and so comes up again."""
        owned = await self._instances.owned(peer)
        foreign = {key for key in owned if not self._serves(key.app)}
        if foreign and len(foreign) == len(owned):
            return
        spooled = self._spool.left_by(peer)
        failed = await self._recover([key for key in owned if key not in foreign], peer, spooled)
        await self._instances.leave(peer)
        thread_keys = {key.thread_key for key in failed | foreign}
        needed = [run for run in spooled if run[0] in thread_keys]
        if dropped := len(spooled) - len(needed):
            logger.warning("dropped the spool of %d runs whose threads have moved on", dropped)
        if died_here:
            await asyncio.to_thread(self._spool.clear, peer, needed)

    async def _check_own_threads(self) -> None:
        running = [live for live in self._registry.live.values() if live.is_running]
        owned = set(await self._instances.owned(self._me))
        for live in running:
            if live.key not in owned:
                live.give_up()
        if await self._recover(owned - self._registry.live.keys(), self._me):
            self._threads.doubt()

    async def _recover(
        self, keys: Collection[ThreadKey], owner: str, spooled: Spooled | None = None
    ) -> set[ThreadKey]:
        """Returns those that failed."""
        failed = set(keys)

        async def recover(key: ThreadKey) -> None:
            with self._supervisor.containing("takeover", key):
                await self._recovery.recover(key, owner, spooled)
                failed.remove(key)

        await for_each(keys, recover, _THREADS_AT_ONCE)
        return failed
