"""Finds the feed of a thread's live run, on whichever instance that is."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from threadkeep.model.run import Run
from threadkeep.runs.feed import Feed
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.threads.reading import Reading


class Feeds:
    def __init__(self, registry: Registry, remote_runs: RemoteRuns) -> None:
        self._registry, self._remote_runs = registry, remote_runs

    def is_complete(self, reading: Reading) -> bool:
        """Whether the live run's feed here has all that any viewer can have seen."""
        live = self._registry.find(reading.key, reading.thread)
        return live is not None and not live.is_orphan

    @asynccontextmanager
    async def follow(self, reading: Reading) -> AsyncIterator[Feed | None]:
        """The feed of the reading's live run, if it has one, for as long as this is held."""
        if not reading.thread.live:
            yield None
        elif live := self._registry.find(reading.key, reading.thread):
            yield live.feed
        else:
            async with self._remote_runs.follow(reading) as feed:
                yield feed

    async def peek(self, reading: Reading) -> Run | None:
        """The reading's live run as far as it has come."""
        async with self.follow(reading) as feed:
            return feed.run if feed else None
