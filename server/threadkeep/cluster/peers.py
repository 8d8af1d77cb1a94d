"""This instance among the others: its heartbeat, their deaths, and their requests to stop."""

import asyncio
import logging
from contextlib import suppress

from threadkeep.errors import Error
from threadkeep.runs.registry import Runs
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.store.database import Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.spool import Spool
from threadkeep.threads.threads import Threads

logger = logging.getLogger(__name__)

BEAT_SECONDS = 2
# Counted in our own successful rounds, not in time, or an outage would kill every live run.
_MISSED_BEATS = 4
_TAKEOVER_BATCH = 50
_STOP_POLL_WITH_PEERS, _STOP_POLL_ALONE = 0.08, 0.5


class Peers:
    def __init__(
        self, threads: Threads, runs: Runs, mirrors: RemoteRuns, roster: Instances, spool: Spool
    ) -> None:
        self.is_connected = False
        self._threads, self._runs, self._mirrors = threads, runs, mirrors
        self._roster, self._spool = roster, spool
        self._me, self._my_beats = threads.instance, 0
        # Each peer's last count of beats, and for how many rounds it has stood still.
        self._seen: dict[str, tuple[int, int]] = {}

    async def join(self) -> None:
        await self._roster.beat(self._me)
        self.is_connected = True
        await self._look_around()

    async def leave(self) -> None:
        """Without a row, whatever this instance still owns is taken over at once."""
        # What is in the spool is worth the wait for a successor on this machine.
        if self.is_connected and not self._spool.size:
            with suppress(Unavailable):
                await self._roster.leave(self._me)

    async def beat_forever(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                async with asyncio.timeout(BEAT_SECONDS):
                    await self._roster.beat(self._me)
                self.is_connected = True
            except (Unavailable, TimeoutError):
                self._threads.doubt()  # So that doubts outlast an outage of any length.
                self.is_connected = False
                self._seen.clear()

    async def watch_forever(self) -> None:
        """Apart from the heartbeat, which a long takeover must not hold up."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await self._look_around()
            except Error:
                self._seen.clear()

    async def obey_stops_forever(self) -> None:
        while True:
            has_peers = self._mirrors.has_peers
            await asyncio.sleep(_STOP_POLL_WITH_PEERS if has_peers else _STOP_POLL_ALONE)
            try:
                for key, number in await self._roster.stopping(self._me) if self._runs.live else ():
                    if (live := self._runs.live.get(key)) and live.feed.number == number:
                        live.stop()
            except Unavailable:
                await asyncio.sleep(1)

    async def _look_around(self) -> None:
        for peer in self._spool.abandoned():
            await self._take_over(peer)
            self._spool.clear(peer)

        beats = await self._roster.beats()
        # A row that is gone, or has begun counting again, was deleted by a peer that gave us up.
        mine = beats.pop(self._me, None)
        if self._runs.live and (not mine or mine < self._my_beats):
            self._threads.doubt(BEAT_SECONDS)
        self._my_beats = mine or 0

        self._mirrors.has_peers = bool(beats)
        before, self._seen = self._seen, {}
        dead = []
        for peer, beat in beats.items():
            last, missed = before.get(peer, (None, 0))
            missed = missed + 1 if beat == last else 0
            if beat is None or missed >= _MISSED_BEATS:
                dead.append(peer)
            else:
                self._seen[peer] = (beat, missed)
        for peer in dead:
            await self._take_over(peer)
        if self._threads.is_in_doubt:
            await self._check_own_threads()

    async def _take_over(self, peer: str) -> None:
        keys, spooled = await self._roster.owned(peer), self._spool.left_by(peer)
        for start in range(0, len(keys), _TAKEOVER_BATCH):
            batch = keys[start : start + _TAKEOVER_BATCH]
            await asyncio.gather(*(self._runs.recover(key, peer, spooled) for key in batch))
        if spooled:
            logger.warning("dropped the spool of %d runs whose threads have moved on", len(spooled))
        await self._roster.leave(peer)

    async def _check_own_threads(self) -> None:
        running = [live for live in self._runs.live.values() if live.is_running]
        owned = set(await self._roster.owned(self._me))
        for live in running:
            if live.key not in owned:
                live.give_up()
        for key in owned - self._runs.live.keys():
            await self._runs.recover(key, self._me)
