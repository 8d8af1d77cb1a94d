"""Where agents keep their files. Implement `Workspace` to reach a remote sandbox."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from threadkeep.errors import invalid

_PATH_BYTES = 1024


class Stat(NamedTuple):
    size: int
    # Any text that changes whenever the contents do. With None, the file is read at every scan.
    stamp: str | None
    is_executable: bool = False
    # False for a link or a device, which is then never read or written.
    is_regular: bool = True


class Folder(Protocol):
    """One user's files. Paths are relative, with "/" between parts, and none of those is "..".

    No method may follow a symbolic link. Any exception counts as the workspace being unreachable.
    """

    @property
    def identity(self) -> str:
        """Changes when the files are lost, as when a sandbox expires."""

    @property
    def path(self) -> str:
        """Where the agent finds the files."""

    async def scan(self, is_ignored: Callable[[str], bool]) -> Mapping[str, Stat]:
        """Every file by path. A folder need not be entered if `is_ignored("its/path/")`."""

    async def read(self, path: str) -> bytes | None:
        """The contents, or None if there is no such file."""

    async def write(self, path: str, data: bytes, is_executable: bool) -> None:
        """Create or replace a file in one step, with any folders above it."""

    async def delete(self, path: str) -> None: ...


class Workspace(Protocol):
    async def open(self, app: str, user_id: str) -> Folder:
        """The folder of one user, which no other may share. It is made if there is none."""


def check_path(path: str, field: str = "path") -> str:
    """The path in its one spelling. Raises `Error` if it could lead out of a folder."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if (
        path.startswith("/")
        or not parts
        or ".." in path.replace("\\", "/").split("/")
        or "\0" in path
    ):
        raise invalid(field, "expected a path within the workspace, with no '..' or leading '/'")
    if len(path.encode()) > _PATH_BYTES or any(len(part.encode()) > 255 for part in parts):
        raise invalid(field, f"longer than the limit of {_PATH_BYTES} bytes, or 255 for one part")
    return "/".join(parts)
