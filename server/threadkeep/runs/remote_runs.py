"""Follows, through the database, the runs and threads that other instances write."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

from threadkeep import clock
from threadkeep.agui.events import Event, run_error
from threadkeep.errors import Reason
from threadkeep.runs.feed import Feed
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import Queries
from threadkeep.store.records import LogRow, ThreadKey
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import Replay
from threadkeep.threads.threads import Threads, shutting_down

_TICK = 0.025
# Threads are checked on every so many ticks: often with peers, and otherwise in case of a new one.
_CHECK_WITH_PEERS, _CHECK_ALONE = 3, 20


@dataclass(eq=False)
class _RemoteRun:
    replay: Replay
    viewers: int = 0
    is_loaded: bool = False


class RemoteRuns:
    """One poller for the process, whose queries do not depend on the number of viewers."""

    def __init__(self, threads: Threads, queries: Queries) -> None:
        self.has_peers = False
        self._threads, self._queries = threads, queries
        self._mirrors: dict[tuple[ThreadKey, int, bool], _RemoteRun] = {}

    @asynccontextmanager
    async def follow(self, reading: Reading) -> AsyncIterator[Feed]:
        """The feed of the reading's live run, kept up to date for as long as it is held."""
        key, number = reading.key, reading.thread.head
        name = (key, number, reading.best_effort)
        feed = Feed(number, await reading.state())
        new = _RemoteRun(Replay(key, feed, best_effort=reading.best_effort))
        mirror = self._mirrors.setdefault(name, new)
        mirror.viewers += 1
        try:
            if not mirror.is_loaded:
                rows = await self._queries.log(key, number)
                if not mirror.is_loaded:
                    mirror.is_loaded = True
                    _take(mirror.replay, rows)
            yield mirror.replay.feed
        finally:
            mirror.viewers -= 1
            if not mirror.viewers:
                del self._mirrors[name]

    def dismiss_viewers(self) -> None:
        for mirror in self._mirrors.values():
            mirror.replay.feed.dismiss(shutting_down())

    async def poll_forever(self) -> None:
        for tick in count():
            await asyncio.sleep(_TICK)
            replays = [
                mirror.replay
                for mirror in self._mirrors.values()
                if mirror.is_loaded and not mirror.replay.feed.ended.is_set()
            ]
            every = _CHECK_WITH_PEERS if self.has_peers or replays else _CHECK_ALONE
            try:
                await self._read_tails(replays)
                if tick % every == 0:
                    await self._check_threads(replays)
            except Unavailable:
                await asyncio.sleep(1)

    async def _read_tails(self, replays: list[Replay]) -> None:
        tails = await self._queries.log_tails([(r.key, r.feed.number, r.position) for r in replays])
        for replay in replays:
            number = replay.feed.number
            found = tails.get(replay.key.thread_key, [])
            rows = [r for r in found if r.number == number and r.position >= replay.position]
            if rows and rows[0].position != replay.position:  # The log has been compacted.
                rows = await self._queries.log(replay.key, number)
            _take(replay, rows)

    async def _check_threads(self, replays: list[Replay]) -> None:
        keys = list({*self._threads.signals, *(replay.key for replay in replays)})
        versions = await self._queries.versions(keys)
        for replay in replays:
            feed = replay.feed
            _, live = versions.get(replay.key.thread_key, (0, None))
            if live != feed.number and not feed.ended.is_set():
                _take(replay, await self._queries.log(replay.key, feed.number))
                feed.cut_off(damage_error("the run's ending is missing"), clock.now())
        for key in keys:
            self._threads.announce(key, versions.get(key.thread_key, (0, None))[0])


def damage_error(damage: str) -> Event:
    message = f"The stored history is damaged: {damage}. Ask with best_effort for the rest."
    return run_error(Reason.HISTORY_DAMAGED.name, message)


def _take(replay: Replay, rows: list[LogRow]) -> None:
    if not replay.feed.ended.is_set():
        replay.take(rows)
        if replay.is_stopped and replay.feed.damage:
            replay.feed.cut_off(damage_error(replay.feed.damage), clock.now())
