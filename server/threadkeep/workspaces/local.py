"""A workspace in a folder of this machine, with each user's files under <app>/<user>.

The agent may plant links at any moment, so every path is opened one part at a time, relative to
the folder above it, and no link is followed.
"""

import asyncio
import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from threadkeep.errors import invalid
from threadkeep.workspaces import Stat

# Lives among the files, so that it is lost when they are.
_MARKER = ".threadkeep-id"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# A file changed this recently may change again without its time showing it.
_SETTLING_NS = 2 * 10**9


class LocalWorkspace:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    async def open(self, app: str, user_id: str) -> LocalFolder:
        return await asyncio.to_thread(self._open, app, user_id)

    async def erase(self, app: str, user_id: str) -> None:
        def erase() -> None:
            of_app, of_user = self._open(app, user_id).names
            with _descend(self._root, (of_app,)) as folders:
                shutil.rmtree(of_user, dir_fd=folders[-1])

        await asyncio.to_thread(erase)

    def _open(self, app: str, user_id: str) -> LocalFolder:
        self._root.mkdir(parents=True, exist_ok=True)
        with _descend(self._root, ()) as folders:
            of_app = _claim(folders[-1], app)
        with _descend(self._root, (of_app,)) as folders:
            names = of_app, _claim(folders[-1], user_id)
        with _descend(self._root, names) as folders:
            with suppress(FileExistsError):
                os.close(os.open(_MARKER, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folders[-1]))
            marker = os.stat(_MARKER, dir_fd=folders[-1], follow_symlinks=False)
        return LocalFolder(self._root, names, f"{marker.st_ino} {marker.st_mtime_ns}")


@dataclass(frozen=True)
class LocalFolder:
    root: Path
    names: tuple[str, str]
    identity: str

    @property
    def path(self) -> str:
        return str(self.root.joinpath(*self.names))

    async def scan(self, is_ignored: Callable[[str], bool]) -> dict[str, Stat]:
        def scan() -> dict[str, Stat]:
            found: dict[str, Stat] = {}
            with _descend(self.root, self.names) as folders:
                _scan(folders[-1], "", is_ignored, found)
            return found

        return await asyncio.to_thread(scan)

    async def read(self, path: str) -> bytes | None:
        def read() -> bytes | None:
            with suppress(FileNotFoundError), self._above(path) as (folders, name):
                return _read(folders[-1], name)
            return None

        return await asyncio.to_thread(read)

    async def write(self, path: str, data: bytes, is_executable: bool) -> None:
        def write() -> None:
            with self._above(path, create=True) as (folders, name):
                _write(folders[-1], name, data, is_executable)

        await asyncio.to_thread(write)

    async def delete(self, path: str) -> None:
        def delete() -> None:
            with suppress(FileNotFoundError), self._above(path) as (folders, name):
                os.unlink(name, dir_fd=folders[-1])
                with suppress(OSError):  # Up to the first folder that is not empty.
                    for above, part in zip(folders[-2:1:-1], path.split("/")[-2::-1], strict=True):
                        os.rmdir(part, dir_fd=above)

        await asyncio.to_thread(delete)

    @contextmanager
    def _above(self, path: str, *, create: bool = False) -> Iterator[tuple[list[int], str]]:
        *parts, name = path.split("/")
        try:
            with _descend(self.root, (*self.names, *parts), create=create) as folders:
                yield folders, name
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.EISDIR):
                raise invalid("path", "a symbolic link, a file or a folder is in the way") from None
            raise


def _claim(above: int, name: str) -> str:
    """Make the folder of an app or user if there is none, and give its name.

    That is their own, unless it is too long, or the file system takes it for another's, as one
    that ignores case takes "ann" for "Ann". Then it ends in a hash.
    """
    plain = name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")
    hashed = f"{plain[:128]}+{hashlib.sha256(name.encode()).hexdigest()}"  # No other has a "+".
    if len(plain) <= 255 and not _exists(above, hashed):
        with suppress(FileExistsError):
            os.mkdir(plain, dir_fd=above)
        # Only a listing has the true spelling, and most file systems need not be asked for one.
        other = plain.swapcase()
        if other == plain or not _exists(above, other) or plain in os.listdir(above):
            return plain
    with suppress(FileExistsError):
        os.mkdir(hashed, dir_fd=above)
    return hashed


def _exists(above: int, name: str) -> bool:
    try:
        os.stat(name, dir_fd=above, follow_symlinks=False)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def _descend(root: Path, parts: tuple[str, ...], *, create: bool = False) -> Iterator[list[int]]:
    """The descriptors of the root and of each folder on the way down."""
    with ExitStack() as stack:
        folders = [os.open(root, os.O_RDONLY | os.O_DIRECTORY)]
        stack.callback(os.close, folders[0])
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folders[-1])
            folders.append(os.open(part, _FOLDER, dir_fd=folders[-1]))
            stack.callback(os.close, folders[-1])
        yield folders


def _scan(
    folder: int, prefix: str, is_ignored: Callable[[str], bool], found: dict[str, Stat]
) -> None:
    settled = time.time_ns() - _SETTLING_NS
    entries = list(os.scandir(folder))
    if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
        return  # A virtual environment, whatever its name.
    for entry in entries:
        path = prefix + entry.name
        try:
            if not entry.is_dir(follow_symlinks=False):
                info = entry.stat(follow_symlinks=False)
                stamp = f"{info.st_ino} {info.st_ctime_ns}" if info.st_ctime_ns < settled else None
                mode = info.st_mode
                found[path] = Stat(
                    info.st_size, stamp, bool(mode & stat.S_IXUSR), stat.S_ISREG(mode)
                )
            elif len(path) < 1024 and not is_ignored(path + "/"):
                inner = os.open(entry.name, _FOLDER, dir_fd=folder)
                try:
                    _scan(inner, path + "/", is_ignored, found)
                finally:
                    os.close(inner)
        except FileNotFoundError, NotADirectoryError:
            continue  # It went while we looked.
        except PermissionError:
            found[path] = Stat(0, "", is_regular=False)


def _read(folder: int, name: str) -> bytes | None:
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        return None
    try:
        info = os.fstat(descriptor)
        return os.read(descriptor, info.st_size) if stat.S_ISREG(info.st_mode) else None
    finally:
        os.close(descriptor)


def _write(folder: int, name: str, data: bytes, is_executable: bool) -> None:
    # Named after its target, so that the next attempt replaces what a crash has left.
    temporary = f".threadkeep-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    with suppress(FileNotFoundError):
        os.unlink(temporary, dir_fd=folder)
    mode = 0o777 if is_executable else 0o666
    with suppress(FileNotFoundError):  # A private file stays private.
        mode &= os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode | 0o111
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
    os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
