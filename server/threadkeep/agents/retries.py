"""Calls an agent again while it is certain that it has not begun, and so has had no effects."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from threadkeep.errors import Error, Reason

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0


class NotBegun(Error):
    """`for_log` may name the agent's address, which callers are not told."""

    def __init__(self, reason: Reason, message: str, for_log: str, retry_after: float = 0) -> None:
        super().__init__(reason, message)
        self.for_log, self.retry_after = for_log, retry_after


class Attempts:
    """One run's attempts to reach its agent."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        # It is true during an attempt, as the request may have arrived.
        self.may_have_begun = False

    async def make(self, attempt: Callable[[], Awaitable[None]]) -> None:
        deadline, backoff = time.monotonic() + self._patience, _FIRST_PAUSE
        while True:
            self.may_have_begun = True
            try:
                return await attempt()
            except NotBegun as refusal:
                self.may_have_begun = False
                if backoff == _FIRST_PAUSE:
                    logger.warning("%s", refusal.for_log)
                left = deadline - time.monotonic()
                if left <= refusal.retry_after:
                    raise
                # Runs that were refused together must not all come back together.
                pause = min(refusal.retry_after + backoff * random.uniform(0.5, 1), left)
            await asyncio.sleep(pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE)


def seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date. One that cannot be read asks for no pause."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
