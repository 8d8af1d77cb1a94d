"""Gives every call to a workspace a deadline, as it is the operator's code and may hang."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from threadkeep import limits
from threadkeep.workspaces import Folder, Stat, Workspace


async def open_folder(workspace: Workspace, app: str, user_id: str) -> Folder:
    return _TimedFolder(await _in_time(workspace.open(app, user_id)))


class _TimedFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @property
    def identity(self) -> str:
        return self._folder.identity

    @property
    def path(self) -> str:
        return self._folder.path

    async def scan(self, is_ignored: Callable[[str], bool]) -> Mapping[str, Stat]:
        return await _in_time(self._folder.scan(is_ignored))

    async def read(self, path: str) -> bytes | None:
        return await _in_time(self._folder.read(path))

    async def write(self, path: str, data: bytes, is_executable: bool) -> None:
        await _in_time(self._folder.write(path, data, is_executable))

    async def delete(self, path: str) -> None:
        await _in_time(self._folder.delete(path))


async def _in_time[T](call: Awaitable[T]) -> T:
    async with asyncio.timeout(limits.WORKSPACE_SECONDS):
        return await call
