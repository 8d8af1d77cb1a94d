"""Lists and reads a thread's files."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from threadkeep import limits
from threadkeep.errors import Error, Reason, invalid, unknown_run
from threadkeep.files import ledger
from threadkeep.files.access import Access, reaching
from threadkeep.files.ledger import Files
from threadkeep.files.tracking import versions_declared
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.feeds import Feeds
from threadkeep.store.records import Version
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.workspaces import Stat, check_path


class Listed(NamedTuple):
    path: str
    # Empty unless it is stored.
    hash: str
    size: int
    is_untracked: bool


class FileReader:
    def __init__(self, threads: Threads, feeds: Feeds, access: Access) -> None:
        self._threads, self._feeds, self._access = threads, feeds, access

    async def page(
        self, key: ThreadKey, size: int, token: str, *, run_id: str = "", overwritten: bool = False
    ) -> tuple[list[Listed], str]:
        """Files by path. A token is the hash and path of the last one before its page."""
        reading = await self._threads.read(key)
        if overwritten:
            ledgers = await self._access.blobs(key, reading.thread).edits()
            moves = (
                item for number, edits in ledgers.items() if number < 0 for item in edits.items()
            )
            stored = {
                (path, edit.before) for path, edit in moves if edit.is_doubtful and edit.before
            }
            listed = [_listed(path, version) for path, version in stored]
        else:
            files, _ = await self._stored(reading, run_id)
            listed = [_listed(path, version) for path, version in files.items()]
            if not run_id:
                listed += await self._others(key, files)
        listed.sort()
        name, _, path = token.partition(":")
        start = bisect_right(listed, (path, name), key=lambda file: file[:2]) if token else 0
        page = listed[start : start + size]
        return page, f"{page[-1].hash}:{page[-1].path}" if start + size < len(listed) else ""

    async def read(
        self, key: ThreadKey, *, path: str = "", name: str = "", run_id: str = ""
    ) -> bytes:
        """A file by its path, or any stored version by its hash."""
        if name and not re.fullmatch(r"[0-9a-f]{64}", name):
            raise invalid("hash", "expected 64 hexadecimal digits in lower case")
        path = path if name else check_path(path)
        reading = await self._threads.read(key)
        files, unstored = await self._stored(reading, run_id)
        if version := files.get(path):
            if not version.hash:
                raise self._untracked()
            name = version.hash
        if name:
            data = unstored.get(name)
            if data is None:
                data = (await self._access.blobs(key, reading.thread).get([name])).get(name)
            if data is None and version:
                raise Error(Reason.HISTORY_DAMAGED, "The file's stored contents are damaged.")
        else:
            data = None if run_id else await self._read_live(key, path)
        if data is None:
            raise Error(Reason.FILE_NOT_FOUND, f"The thread has no file {path or name!r}.")
        return data

    async def _stored(self, reading: Reading, run_id: str) -> tuple[Files, dict[str, bytes]]:
        """The files after a run, and the contents of those that only a live run has so far."""
        thread = reading.thread
        number = await reading.find_run(run_id) if run_id else thread.head
        if number is None:
            raise unknown_run(run_id)
        edits = await self._access.blobs(reading.key, thread).edits()
        files, unstored = ledger.files_at(edits, thread.tree.branch(number)), {}
        if number == thread.live and (live := await self._feeds.peek(reading)):
            for path, (version, data) in versions_declared(self._access, live.fold).items():
                files.pop(path, None)
                if version:
                    files[path], unstored[version.hash] = version, data
        return files, unstored

    async def _others(self, key: ThreadKey, stored: Files) -> list[Listed]:
        def pick(stats: Mapping[str, Stat]) -> list[Listed]:
            return [
                Listed(path, "", stat.size, not self._is_tracked(stat))
                for path, stat in stats.items()
                if path not in stored and not self._access.is_ignored(path)
            ]

        with suppress(Error), reaching():
            if folder := await self._access.open(key):
                return await asyncio.to_thread(pick, await folder.scan(self._access.is_ignored))
        return []

    async def _read_live(self, key: ThreadKey, path: str) -> bytes | None:
        access, above = self._access, ledger.folders_above(path)
        with reaching():
            if access.is_ignored(path) or not (folder := await access.open(key)):
                return None
            stats = await folder.scan(lambda each: each.removesuffix("/") not in above)
            if any(each in stats and not stats[each].is_regular for each in (*above, path)):
                raise invalid("path", "it is, or leads through, a symbolic link or a device")
            if path in stats and not self._is_tracked(stats[path]):
                raise self._untracked()
            return await folder.read(path) if path in stats else None

    def _is_tracked(self, stat: Stat) -> bool:
        return stat.is_regular and stat.size <= self._access.most_bytes

    def _untracked(self) -> Error:
        return limits.exceeded("The file is untracked: it is a link, or", self._access.most_bytes)


def _listed(path: str, version: Version) -> Listed:
    return Listed(path, version.hash, version.size, not version.hash)
