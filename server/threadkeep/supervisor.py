"""Keeps background work going, whatever goes wrong in it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from threadkeep import logs
from threadkeep.errors import Error
from threadkeep.metrics import Metrics
from threadkeep.model.keys import ThreadKey
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1
# Work that keeps failing is counted each time, but logged only this often.
_QUIET_SECONDS = 300


class Supervisor(Tasks):
    def __init__(self, metrics: Metrics) -> None:
        super().__init__()
        self._metrics = metrics
        self._logged: TTLCache[object, bool] = TTLCache(10_000, _QUIET_SECONDS)

    def keep_running(self, work: Callable[[], Awaitable[None]], name: str) -> None:
        """Start work, and start it again whenever it fails."""

        async def supervise() -> None:
            while True:
                with self.containing(name):
                    return await work()
                await asyncio.sleep(_RESTART_SECONDS)

        self.spawn(supervise(), name)

    @contextmanager
    def containing(self, name: str, key: ThreadKey | None = None) -> Iterator[None]:
        """Count and log a failure, and let the caller go on, as with its other threads."""
        try:
            yield
        except Exception as error:
            self._metrics.task_failures(name).inc()
            if (seen := (name, key, type(error))) not in self._logged:
                self._logged[seen] = True
                about = logs.about(key) if key else None
                if isinstance(error, Error):
                    logger.warning("%s failed: %s", name, error.message, extra=about)
                else:
                    logger.exception("%s failed", name, extra=about)
