"""Follows, through the database, the runs and threads that other instances write."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

from threadkeep import clock
from threadkeep.agui import codec
from threadkeep.errors import shutting_down
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.runs.feed import Feed, Moved
from threadkeep.store import formats
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import Progress, Queries
from threadkeep.store.records import LogRow
from threadkeep.store.shards import Shard
from threadkeep.supervisor import Supervisor
from threadkeep.tasks import for_each
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import Replay, damage_error
from threadkeep.threads.signals import Signals

_TICK = 0.025
# Threads are checked on every so many ticks: often with peers, and otherwise in case of a new one.
_CHECK_WITH_PEERS, _CHECK_ALONE = 3, 20
_LOGS_AT_ONCE = 4


@dataclass(eq=False)
class _RemoteRun:
    feed: Feed
    replay: Replay
    # The thread's count, as of the last look at the run's opening.
    handovers: int
    can_move: bool
    viewers: int = 0
    is_loaded: bool = False

    def is_rewritten_in(self, rows: list[LogRow]) -> bool:
        first = next(iter(formats.load_log(rows[0])), None) if rows else None
        return bool(first and codec.encode(first.event) != codec.encode(self.feed.run.fold.opening))

    def take(self, rows: list[LogRow]) -> None:
        feed = self.feed
        if not feed.ended.is_set():
            self.replay.take(rows)
            feed.tell()
            if self.replay.is_stopped and feed.run.damage:
                feed.cut_off(damage_error(feed.run.damage), clock.now())


class RemoteRuns:
    """One poller for each shard, whose queries do not depend on the number of viewers."""

    def __init__(self, signals: Signals, queries: Queries, supervisor: Supervisor) -> None:
        self.has_peers = False
        self._signals, self._queries, self._supervisor = signals, queries, supervisor
        self._followed: dict[tuple[ThreadKey, int, bool], _RemoteRun] = {}

    @asynccontextmanager
    async def follow(self, reading: Reading) -> AsyncIterator[Feed]:
        """The feed of the reading's live run, kept up to date for as long as it is held."""
        key, thread, number = reading.key, reading.thread, reading.thread.head
        name = (key, number, reading.best_effort)
        feed = Feed(Run(number, await reading.state()))
        replay = Replay(key, feed.run, best_effort=reading.best_effort, record=feed.record)
        remote = _RemoteRun(feed, replay, thread.handovers, can_move=bool(thread.resumable))
        remote = self._followed.setdefault(name, remote)
        remote.viewers += 1
        try:
            if not remote.is_loaded:
                rows = await self._queries.log(key, number)
                if not remote.is_loaded:
                    remote.is_loaded = True
                    remote.take(rows)
            yield remote.feed
        finally:
            remote.viewers -= 1
            if not remote.viewers and self._followed.get(name) is remote:
                del self._followed[name]

    def move_viewers(self, key: ThreadKey, number: int) -> None:
        """Have a run's viewers look for its feed again."""
        for best_effort in (False, True):
            if remote := self._followed.pop((key, number, best_effort), None):
                remote.feed.dismiss(Moved())

    def dismiss_viewers(self) -> None:
        for remote in self._followed.values():
            remote.feed.dismiss(shutting_down())

    async def poll_forever(self, shard: Shard) -> None:
        for tick in count():
            await asyncio.sleep(_TICK)
            live = [r for r in self._followed.values() if r.is_loaded and not r.feed.ended.is_set()]
            live = [remote for remote in live if remote.replay.key.user_key in shard]
            every = _CHECK_WITH_PEERS if self.has_peers or live else _CHECK_ALONE
            try:
                await self._read_tails(live)
                if tick % every == 0:
                    await self._check_threads(live, shard)
            except Unavailable:
                await asyncio.sleep(1)

    async def _read_tails(self, live: list[_RemoteRun]) -> None:
        asked = [(r.replay.key, r.feed.run.number, r.feed.run.stored_end) for r in live]
        tails, news = await self._queries.log_tails(asked), {}
        for remote, (key, number, position) in zip(live, asked, strict=True):
            found = tails.get(key.thread_key, [])
            rows = [row for row in found if row.number == number and row.position >= position]
            if rows and rows[0].position != position:  # The log has been compacted.
                rows = await self._queries.log(key, number)
            if rows and remote.can_move:
                news[remote] = rows
            elif rows:
                self._pass_on(remote, rows)
        # Asked afterwards, so that rows of a log that has been replaced are never passed on.
        versions = await self._queries.versions([remote.replay.key for remote in news])
        await self._follow_handovers(list(news), versions)
        for remote, rows in news.items():
            self._pass_on(remote, rows)

    async def _follow_handovers(
        self, remotes: list[_RemoteRun], versions: dict[bytes, Progress]
    ) -> None:
        async def follow(remote: _RemoteRun) -> None:
            key, feed = remote.replay.key, remote.feed
            rows = await self._queries.log(key, feed.run.number, most=1)
            remote.handovers = versions[key.thread_key].handovers
            if remote.is_rewritten_in(rows):
                self.move_viewers(key, feed.run.number)

        moved = [
            remote
            for remote in remotes
            if versions.get(remote.replay.key.thread_key, Progress()).handovers > remote.handovers
        ]
        if moved:
            await for_each(moved, follow, _LOGS_AT_ONCE)

    async def _check_threads(self, live: list[_RemoteRun], shard: Shard) -> None:
        watched = [key for key in self._signals.watched if key.user_key in shard]
        keys = list({*watched, *(remote.replay.key for remote in live)})
        versions = await self._queries.versions(keys)
        await self._follow_handovers(live, versions)
        for remote in live:
            key, feed = remote.replay.key, remote.feed
            number = versions.get(key.thread_key, Progress()).live
            if number != feed.run.number and not (feed.ended.is_set() or feed.error):
                self._pass_on(remote, await self._queries.log(key, feed.run.number))
                feed.cut_off(damage_error("the run's ending is missing"), clock.now())
        for key in keys:
            self._signals.announce(key, versions.get(key.thread_key, Progress()).version)

    def _pass_on(self, remote: _RemoteRun, rows: list[LogRow]) -> None:
        if isinstance(remote.feed.error, Moved):  # These may be of a log that has replaced its own.
            return
        with self._supervisor.containing("remote runs", remote.replay.key):
            remote.take(rows)
            return
        remote.feed.cut_off(damage_error("its events cannot be read"), clock.now())
