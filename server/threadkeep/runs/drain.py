"""Winds up this instance's runs and viewers before it stops."""

import asyncio
from contextlib import suppress

from threadkeep.errors import Reason
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.settings import Settings
from threadkeep.threads.threads import Threads

_LAST_ENDINGS_SECONDS = 3


class Drain:
    def __init__(
        self, threads: Threads, registry: Registry, remote_runs: RemoteRuns, settings: Settings
    ) -> None:
        self._threads, self._registry, self._remote_runs = threads, registry, remote_runs
        self._grace = settings.shutdown_grace
        self._under_way = asyncio.Lock()

    async def drain(self) -> None:
        """Take no new runs, give live ones their grace, then end them with their text kept."""
        registry = self._registry
        registry.is_draining = True
        async with self._under_way:  # A second caller waits for the first, and finds nothing to do.
            await self._await_starts()
            await registry.tasks.wait(self._grace)
            for live in registry.live.values():
                live.listener.fail(
                    Reason.SHUTTING_DOWN, "The server shut down before the run ended."
                )
            await registry.tasks.finish(_LAST_ENDINGS_SECONDS)
            self._threads.signals.dismiss_all()
            self._remote_runs.dismiss_viewers()

    async def _await_starts(self) -> None:
        starting = [key for key, live in self._registry.live.items() if not live.is_running]
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ENDINGS_SECONDS):
                for key in starting:
                    async with self._threads.lock(key):  # Its start is being committed.
                        pass
