"""A local copy of each workspace in use.

Nobody knows which files a run will change, so their earlier contents must be kept somewhere
before it starts. Here that costs a look at each file's stamp, and no work in the database.
"""

import asyncio
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from cachetools import LRUCache

from threadkeep.errors import Error
from threadkeep.files.ledger import Files
from threadkeep.limits import MIB
from threadkeep.store.blobs import hash_of
from threadkeep.store.records import Version
from threadkeep.tasks import for_each
from threadkeep.workspaces import Folder, Stat

# Idle copies are dropped, oldest first, beyond this many bytes. Each file counts for some more.
_KEPT_BYTES, _BYTES_PER_FILE = 2048 * MIB, 4096
_READS_AT_ONCE = 8


class Shadow:
    def __init__(self, directory: Path, is_ignored: Callable[[str], bool], most: int) -> None:
        self.directory = directory
        self.holders = 0
        self.size = 0
        self._is_ignored, self._most = is_ignored, most
        self._identity = ""
        self._stats: Mapping[str, Stat] = {}
        self._files: Files = {}
        self._superseded: set[str] = set()
        self._lock = asyncio.Lock()

    async def refresh(self, folder: Folder) -> Files:
        """The folder's files now. Their contents stay at hand for as long as this is held."""
        async with self._lock:
            stats = await folder.scan(self._is_ignored)
            known = self._stats if folder.identity == self._identity else {}
            changed = await asyncio.to_thread(self._changed, known, stats)
            if changed:
                files = dict(self._files)

                async def update(path: str) -> None:
                    if before := files.pop(path, None):
                        self._superseded.add(before.hash)
                    if path in stats and (version := await self._copy(folder, path, stats[path])):
                        files[path] = version

                await for_each(changed, update, _READS_AT_ONCE)
                self._files = files
                self.size = sum(v.size + _BYTES_PER_FILE for v in files.values() if v.hash)
            self._identity, self._stats = folder.identity, stats
            return self._files

    async def contents(self, name: str) -> bytes:
        return await asyncio.to_thread((self.directory / name).read_bytes)

    def prune(self) -> None:
        if self._superseded:
            for name in (
                self._superseded - {version.hash for version in self._files.values()} - {""}
            ):
                (self.directory / name).unlink(missing_ok=True)
            self._superseded.clear()

    def _changed(self, known: Mapping[str, Stat], stats: Mapping[str, Stat]) -> list[str]:
        suspects = (p for p, stat in stats.items() if stat.stamp is None or known.get(p) != stat)
        return [*filterfalse(self._is_ignored, suspects), *(self._files.keys() - stats.keys())]

    async def _copy(self, folder: Folder, path: str, stat: Stat) -> Version | None:
        try:
            if stat.is_regular and stat.size <= self._most:
                if (data := await folder.read(path)) is None:
                    return None
                if len(data) <= self._most:
                    return Version(
                        await asyncio.to_thread(self._keep, data), len(data), stat.is_executable
                    )
        except (PermissionError, Error):
            pass  # It cannot be read, or has just become a link.
        return Version("", stat.size)

    def _keep(self, data: bytes) -> str:
        path = self.directory / hash_of(data)
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.directory, delete=False) as file:
                file.write(data)
            Path(file.name).rename(path)
        return path.name


class Shadows:
    def __init__(self, directory: Path, is_ignored: Callable[[str], bool], most: int) -> None:
        self._make: Callable[[], Shadow] = lambda: Shadow(
            directory / secrets.token_hex(8), is_ignored, most
        )
        self._held: dict[bytes, Shadow] = {}
        self._idle = _Idle(
            _KEPT_BYTES, lambda shadow: min(shadow.size + _BYTES_PER_FILE, _KEPT_BYTES)
        )

    @contextmanager
    def hold(self, user_key: bytes) -> Iterator[Shadow]:
        shadow = self._held.get(user_key) or self._idle.pop(user_key, None) or self._make()
        self._held[user_key] = shadow
        shadow.holders += 1
        try:
            yield shadow
        finally:
            shadow.holders -= 1
            if not shadow.holders:
                shadow.prune()
                self._idle[user_key] = self._held.pop(user_key)


class _Idle(LRUCache[bytes, Shadow]):
    def popitem(self) -> tuple[bytes, Shadow]:
        user_key, shadow = super().popitem()
        asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, shadow.directory, True)
        return user_key, shadow
