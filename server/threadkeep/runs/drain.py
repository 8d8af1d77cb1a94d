"""Winds up this instance's runs and viewers before it stops."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from threadkeep.errors import Reason, shutting_down
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.settings import Settings
from threadkeep.threads.threads import Threads

# While the only instance drains, nobody can start a run.
_GRACE_ALONE = 8
_LAST_ENDINGS_SECONDS = 3


class Drain:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        remote_runs: RemoteRuns,
        has_peers: Callable[[], Awaitable[bool]],
        settings: Settings,
    ) -> None:
        self._threads, self._registry, self._remote_runs = threads, registry, remote_runs
        self._has_peers, self._grace = has_peers, settings.shutdown_grace
        self._under_way, self._is_hurried = asyncio.Lock(), asyncio.Event()

    def end_grace(self) -> None:
        self._is_hurried.set()

    async def drain(self) -> None:
        """Take no new runs, and give live ones their grace. Then let go of them, or end them."""
        registry = self._registry
        registry.is_draining = True
        async with self._under_way:  # A second caller waits for the first, and finds nothing to do.
            await self._await_starts()
            await self._give_grace()
            for live in registry.live.values():
                if not live.tether.can_resume:
                    message = "The server shut down before the run ended."
                    live.listener.fail(Reason.SHUTTING_DOWN, message)
                elif not live.listener.ending.done():
                    live.let_go(shutting_down())
            await registry.tasks.finish(_LAST_ENDINGS_SECONDS)
            self._threads.signals.dismiss_all()
            self._remote_runs.dismiss_viewers()

    async def _give_grace(self) -> None:
        grace = self._grace
        if grace is None and self._registry.live and not await self._has_peers():
            grace = _GRACE_ALONE
        waits = [self._registry.tasks.wait(grace), self._is_hurried.wait()]
        tasks = [asyncio.ensure_future(each) for each in waits]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _await_starts(self) -> None:
        starting = [key for key, live in self._registry.live.items() if not live.is_running]
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ENDINGS_SECONDS):
                for key in starting:
                    async with self._threads.lock(key):  # Its start is being committed.
                        pass
