"""The copies of workspaces that this instance keeps, one for each user."""

import asyncio
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cachetools import LRUCache

from threadkeep.files.shadow import BYTES_PER_FILE, Hold, Shadow
from threadkeep.limits import MIB

# Idle copies are dropped, oldest first, beyond this many bytes.
_KEPT_BYTES = 2048 * MIB


class Shadows:
    def __init__(self, directory: Path, is_ignored: Callable[[str], bool], most: int) -> None:
        self._make: Callable[[], Shadow] = lambda: Shadow(
            directory / secrets.token_hex(8), is_ignored, most, self._drop_idle
        )
        self._held: dict[bytes, Shadow] = {}
        self._idle = _Idle()

    @contextmanager
    def hold(self, user_key: bytes) -> Iterator[Hold]:
        shadow = self._held.get(user_key) or self._idle.pop(user_key, None) or self._make()
        self._held[user_key] = shadow
        shadow.holds.add(hold := Hold(shadow))
        try:
            yield hold
        finally:
            shadow.holds.remove(hold)
            if not shadow.holds:
                del self._held[user_key]
                if shadow.is_doomed:
                    self._idle.remove(shadow)
                else:
                    shadow.prune()
                    self._idle[user_key] = shadow

    def users(self) -> set[bytes]:
        return {*self._held, *self._idle}

    async def forget(self, user_key: bytes) -> None:
        """Drop a user's copy: at once, but for what a live run may yet have to store."""
        if user_key in self._held or user_key in self._idle:
            with self.hold(user_key):
                await self._held[user_key].forget()

    async def await_removals(self) -> None:
        if self._idle.removals:
            await asyncio.wait(self._idle.removals)

    async def _drop_idle(self) -> None:
        while self._idle:
            self._idle.popitem()
        await self.await_removals()


class _Idle(LRUCache[bytes, Shadow]):
    def __init__(self) -> None:
        super().__init__(_KEPT_BYTES, lambda each: min(each.size + BYTES_PER_FILE, _KEPT_BYTES))
        self.removals: set[asyncio.Future[None]] = set()

    def popitem(self) -> tuple[bytes, Shadow]:
        user_key, shadow = super().popitem()
        self.remove(shadow)
        return user_key, shadow

    def remove(self, shadow: Shadow) -> None:
        loop = asyncio.get_running_loop()
        removal = loop.run_in_executor(None, shutil.rmtree, shadow.directory, True)
        self.removals.add(removal)
        removal.add_done_callback(self.removals.discard)
