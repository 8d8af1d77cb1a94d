"""An instance's folder on its machine: a lock that shows it is alive, and its spool.

The spool has a file for each run whose events the database has not taken. It serves whoever
starts here after this instance has died. While it lives, it retries from memory.
"""

import fcntl
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from threadkeep.model.keys import ThreadKey
from threadkeep.store.records import LogRow

# The folder, within an instance's, for its copies of workspaces.
SHADOWS = "shadows"
# The rows of each run, by thread key and run number.
Spooled = dict[tuple[bytes, int], LogRow]


class SpoolFull(Exception):
    """The spool is at its limit, or its disk refuses it."""


class Spool:
    def __init__(self, data_dir: Path, instance: str, limit: int) -> None:
        self._root = data_dir / "instances"
        self.folder = self._root / instance
        self._limit = limit
        self._sizes: dict[Path, int] = {}
        self.size = 0
        # Locked under another name first, so that nobody can find it unlocked.
        staging = self._root / f".{instance}"
        staging.mkdir(mode=0o700, parents=True)
        self._held = ExitStack()
        fcntl.flock(self._held.enter_context((staging / "lock").open("w")), fcntl.LOCK_EX)
        staging.rename(self.folder)

    def add(self, key: ThreadKey, rows: Sequence[LogRow]) -> None:
        """Append rows as they are stored: lines that each know their position and checksum."""
        for row in rows:
            path, size = self._path(key, row.number), len(row.events)
            if self.size + size > self._limit:
                raise SpoolFull(f"it is at its limit of {self._limit} bytes")
            self._sizes[path] = self._sizes.get(path, 0) + size
            self.size += size
            try:
                with path.open("ab") as file:
                    file.write(row.events)
            except OSError as error:
                raise SpoolFull(error.strerror) from None

    def discard(self, key: ThreadKey, number: int) -> None:
        if self._sizes and (size := self._sizes.pop(self._path(key, number), None)) is not None:
            self.size -= size
            with suppress(OSError):
                self._path(key, number).unlink()

    def abandoned(self) -> Iterator[str]:
        """The instances that have died here. The kernel frees a lock however its process ends."""
        for lock in self._root.glob("[!.]*/lock"):
            try:
                with lock.open() as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError, FileNotFoundError:
                continue
            yield lock.parent.name

    def left_by(self, instance: str) -> Spooled:
        spooled = {}
        for path in (self._root / instance).glob("*.spool"):
            with suppress(FileNotFoundError):  # Another instance here has dealt with it.
                thread_key, number = path.stem.split("-")
                whole_lines = path.read_bytes().rpartition(b"\n")[0]
                spooled[bytes.fromhex(thread_key), int(number)] = LogRow(
                    int(number), 0, whole_lines
                )
        return spooled

    def clear(self, instance: str, but: Collection[tuple[bytes, int]] = ()) -> None:
        """Remove an instance's folder, or all in it but what these runs need."""
        folder = self._root / instance
        if not but:
            shutil.rmtree(folder, ignore_errors=True)
            return
        needed = {_name(*run) for run in but}
        for path in folder.glob("*.spool"):
            if path.name not in needed:
                path.unlink(missing_ok=True)
        shutil.rmtree(folder / SHADOWS, ignore_errors=True)

    def close(self) -> None:
        shutil.rmtree(self.folder / SHADOWS if self._sizes else self.folder, ignore_errors=True)
        self._held.close()

    def _path(self, key: ThreadKey, number: int) -> Path:
        return self.folder / _name(key.thread_key, number)


def _name(thread_key: bytes, number: int) -> str:
    return f"{thread_key.hex()}-{number}.spool"
