"""Drops what this instance keeps of deleted threads outside the tables, whoever deleted them."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from time import monotonic

from threadkeep.files.shadows import Shadows
from threadkeep.store import scrubbing
from threadkeep.store.deletions import Deletions, Notice
from threadkeep.supervisor import Supervisor

ROUND_SECONDS = 5
# A notice stays for this long after an instance first reads it.
NOTICE_SECONDS = 30


class Copies:
    def __init__(
        self,
        deletions: Deletions,
        shadows: Shadows,
        sqlite_file: Path | None,
        supervisor: Supervisor,
    ) -> None:
        self._deletions, self._shadows = deletions, shadows
        self._sqlite_file, self._supervisor = sqlite_file, supervisor
        self._first_read: dict[Notice, float] = {}
        self._last_read = monotonic()
        self._is_scrubbed = True

    async def start(self) -> None:
        if self._sqlite_file:
            with self._supervisor.containing("scrubbing"):
                await asyncio.to_thread(scrubbing.scrub_once, self._sqlite_file)

    async def drop_forever(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            with self._supervisor.containing("scrubbing"):
                await self._look()

    async def drop_now(self, user_key: bytes) -> None:
        await self._shadows.forget(user_key)
        await self._shadows.await_removals()
        if self._sqlite_file:
            self._is_scrubbed = False  # If a reader is in the way, the next round tries again.
            with self._supervisor.containing("scrubbing"):
                await asyncio.to_thread(scrubbing.scrub, self._sqlite_file)

    async def _look(self) -> None:
        asked = monotonic()
        try:
            notices = await self._deletions.notices()
        finally:
            if monotonic() - self._last_read >= NOTICE_SECONDS:  # Any may have come and gone.
                self._forget(self._shadows.users())
                self._is_scrubbed = False
        self._last_read, now = asked, monotonic()
        if new := [notice for notice in notices if notice not in self._first_read]:
            self._forget({notice.user_key for notice in new})
            self._is_scrubbed = False
        self._first_read = {notice: self._first_read.get(notice, now) for notice in notices}
        if self._sqlite_file and not self._is_scrubbed:
            await asyncio.to_thread(scrubbing.scrub, self._sqlite_file)
        self._is_scrubbed = True
        await self._deletions.drop(
            [notice for notice, time in self._first_read.items() if now - time > NOTICE_SECONDS]
        )

    def _forget(self, user_keys: Iterable[bytes]) -> None:
        """Each by itself, since a copy that is in use waits for its workspace."""
        for user_key in self._shadows.users().intersection(user_keys):
            self._supervisor.spawn(self._shadows.forget(user_key), "forgetting a workspace")
