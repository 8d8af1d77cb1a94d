"""This instance among the others: its heartbeat, their deaths, and their requests to stop."""

import asyncio
import fcntl
from contextlib import ExitStack, suppress
from pathlib import Path

from threadkeep.core.mirrors import Mirrors
from threadkeep.core.runs import Runs
from threadkeep.core.threads import Threads
from threadkeep.errors import Error
from threadkeep.store.database import Unavailable
from threadkeep.store.roster import Roster

BEAT_SECONDS = 2
# Counted in our own successful rounds, not in time, or an outage would kill every live run.
_MISSED_BEATS = 4
_TAKEOVER_BATCH = 50
_STOP_POLL_WITH_PEERS, _STOP_POLL_ALONE = 0.08, 0.5


class Peers:
    def __init__(
        self, threads: Threads, runs: Runs, mirrors: Mirrors, roster: Roster, data_dir: Path
    ) -> None:
        self.is_connected = False
        self._threads, self._runs, self._mirrors, self._roster = threads, runs, mirrors, roster
        self._me = threads.instance
        self._locks = data_dir / "instances"
        self._held = ExitStack()
        # Each peer's last count of beats, and for how many rounds it has stood still.
        self._seen: dict[str, tuple[int, int]] = {}

    async def join(self) -> None:
        """Announce this instance, and take over from those that died on this machine."""
        self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._locks / f"{self._me}.new"
        fcntl.flock(self._held.enter_context(lock.open("w")), fcntl.LOCK_EX)
        lock = lock.rename(lock.with_suffix(".lock"))  # Now nobody can find it unlocked.
        self._held.callback(lock.unlink, missing_ok=True)
        await self._roster.beat(self._me)
        for path in self._locks.glob("*.lock"):
            if _is_abandoned(path):
                await self._take_over(path.stem)
                path.unlink(missing_ok=True)
        await self._look_around()

    async def leave(self) -> None:
        """Without a row, whatever this instance still owns is taken over at once."""
        with self._held, suppress(Unavailable):
            await self._roster.leave(self._me)

    async def beat_forever(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await self._roster.beat(self._me)
                self.is_connected = True
            except Unavailable:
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
            with suppress(Unavailable):
                for key, number in await self._roster.stopping(self._me) if self._runs.live else ():
                    if (live := self._runs.live.get(key)) and live.feed.number == number:
                        live.stop()

    async def _look_around(self) -> None:
        beats = await self._roster.beats()
        beats.pop(self._me, None)
        self.is_connected, self._mirrors.has_peers = True, bool(beats)
        before, self._seen = self._seen, {}
        for peer, beat in beats.items():
            last, missed = before.get(peer, (None, 0))
            missed = missed + 1 if beat == last else 0
            if beat is not None and missed < _MISSED_BEATS:
                self._seen[peer] = (beat, missed)
            elif not self._runs.is_draining:
                await self._take_over(peer)
        if self._threads.is_in_doubt:
            await self._check_own_threads()

    async def _take_over(self, peer: str) -> None:
        keys = await self._roster.owned(peer)
        for start in range(0, len(keys), _TAKEOVER_BATCH):
            batch = keys[start : start + _TAKEOVER_BATCH]
            await asyncio.gather(*(self._runs.recover(key, peer) for key in batch))
        await self._roster.leave(peer)

    async def _check_own_threads(self) -> None:
        for key in await self._roster.owned(self._me):
            if key not in self._runs.live:
                await self._runs.recover(key, self._me)


def _is_abandoned(path: Path) -> bool:
    """The kernel releases a lock when its process dies, however it dies."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return False
    return True
