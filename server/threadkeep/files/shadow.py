"""A local copy of one user's workspace.

Nobody knows which files a run will change, so their earlier contents must be kept somewhere
before it starts. Here that costs a look at each file's stamp, and no work in the database.
"""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from uuid import uuid4

from threadkeep.errors import Error
from threadkeep.files.ledger import Files
from threadkeep.store.blobs import hash_of
from threadkeep.store.records import Version
from threadkeep.tasks import for_each
from threadkeep.workspaces import Folder, Stat

logger = logging.getLogger(__name__)

# What a file takes of a disk besides its contents.
BYTES_PER_FILE = 4096
_READS_AT_ONCE = 8


class Shadow:
    """Knows the version of every file, and keeps the contents of those that the disk has room for.

    It never takes more than it leaves free, so one user cannot use up the disk.
    """

    def __init__(
        self,
        directory: Path,
        is_ignored: Callable[[str], bool],
        most: int,
        make_room: Callable[[], Awaitable[None]],
    ) -> None:
        self.directory = directory
        self.size = 0
        self.holds: set[Hold] = set()
        # Whether it goes when its last hold does.
        self.is_doomed = False
        self._is_ignored, self._most, self._make_room = is_ignored, most, make_room
        self._identity = ""
        self._stats: Mapping[str, Stat] = {}
        self._files: Files = {}
        # The size on disk of each version that is kept, by hash.
        self._kept: dict[str, int] = {}
        self._left_out: set[str] = set()
        self._has_superseded = False
        self._lock = asyncio.Lock()

    async def refresh(self, folder: Folder) -> Files:
        async with self._lock:
            stats = await folder.scan(self._is_ignored)
            known = self._stats if folder.identity == self._identity else {}
            if changed := await asyncio.to_thread(self._to_read, known, stats):
                files, was_whole = dict(self._files), not self._left_out

                async def update(path: str) -> None:
                    self._left_out.discard(path)
                    files.pop(path, None)
                    if path in stats and (version := await self._copy(folder, path, stats[path])):
                        files[path] = version

                self._has_superseded = True
                await for_each(changed, update, _READS_AT_ONCE)
                self._files = files
                if was_whole and self._left_out:
                    count = len(self._left_out)
                    logger.warning("--data-dir has no room for %d files of a workspace", count)
            self._identity, self._stats = folder.identity, stats
            return self._files

    def prune(self) -> None:
        """Once nobody holds it."""
        if self._has_superseded:
            self._remove(self._take_all_but([self._files]))
            self._has_superseded = False

    async def forget(self) -> None:
        """Keep only what its holders have seen, which they may yet have to store."""
        self.is_doomed = True
        async with self._lock:
            self._stats, self._files, self._left_out = {}, {}, set()
            seen = [files for hold in self.holds for files in hold.seen]
            await asyncio.to_thread(self._remove, self._take_all_but(seen))

    def _to_read(self, known: Mapping[str, Stat], stats: Mapping[str, Stat]) -> list[str]:
        """Small files first, so that as few as can be are left out."""
        suspects = {p for p, stat in stats.items() if stat.stamp is None or known.get(p) != stat}
        if self._left_out:
            room = self._room()
            suspects.update(p for p in self._left_out if p in stats and stats[p].size <= room)
        changed = sorted(filterfalse(self._is_ignored, suspects), key=lambda p: stats[p].size)
        return [*(self._files.keys() - stats.keys()), *changed]

    async def _copy(self, folder: Folder, path: str, stat: Stat) -> Version | None:
        try:
            if stat.is_regular and stat.size <= self._most:
                if (data := await folder.read(path)) is None:
                    return None
                if len(data) <= self._most:
                    name = await _hash(data)
                    if not (name in self._kept or await self._keep(name, data)):
                        self._left_out.add(path)
                    return Version(name, len(data), stat.is_executable)
        except PermissionError, Error:
            pass  # It cannot be read, or has just become a link.
        return Version("", stat.size)

    async def _keep(self, name: str, data: bytes) -> bool:
        if len(data) > self._room():
            await self._make_room()
            if len(data) > self._room():
                return False
        size = len(data) + BYTES_PER_FILE
        self.size += size  # Already, so that the writes under way count.
        try:
            await asyncio.to_thread(self._write, name, data)
        except OSError:
            return False
        finally:
            self.size -= size
        if name not in self._kept:
            self._kept[name] = size
            self.size += size
        return True

    def _room(self) -> int:
        """The largest file that it may add."""
        try:
            self.directory.parent.mkdir(exist_ok=True)
            free = shutil.disk_usage(self.directory.parent).free
        except OSError:
            return -1
        return (free - self.size) // 2 - BYTES_PER_FILE

    def _write(self, name: str, data: bytes) -> None:
        self.directory.mkdir(exist_ok=True)
        temporary = self.directory / uuid4().hex
        try:
            temporary.write_bytes(data)
            temporary.rename(self.directory / name)
        except OSError:
            temporary.unlink(missing_ok=True)
            raise

    def _take_all_but(self, needed: Iterable[Files]) -> set[str]:
        names = self._kept.keys() - {each.hash for files in needed for each in files.values()}
        self.size -= sum(map(self._kept.pop, names))
        return names

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.directory / name).unlink(missing_ok=True)


class Hold:
    """One use of a shadow. What it has seen stays at hand for as long as it lasts."""

    def __init__(self, shadow: Shadow) -> None:
        self.seen: list[Files] = []
        self._shadow = shadow
        self._folder: Folder | None = None

    async def refresh(self, folder: Folder) -> Files:
        """The folder's files now."""
        self._folder = folder
        self.seen.append(await self._shadow.refresh(folder))
        return self.seen[-1]

    async def contents(self, path: str, name: str) -> bytes | None:
        """A version by its hash. None if it was left out, and the workspace has it no more."""
        with suppress(OSError):
            return await asyncio.to_thread((self._shadow.directory / name).read_bytes)
        data = await self._folder.read(path) if self._folder else None
        return data if data is not None and await _hash(data) == name else None


async def _hash(data: bytes) -> str:
    is_large = len(data) > 2**16
    return await asyncio.to_thread(hash_of, data) if is_large else hash_of(data)
