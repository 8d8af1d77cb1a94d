"""The workspace as configured: which one, what is ignored in it, and its failures as errors."""

import asyncio
import logging
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.files.deadlines import open_folder
from threadkeep.files.ignoring import Ignored
from threadkeep.files.shadows import Shadows
from threadkeep.limits import MIB, WORKSPACE_SECONDS
from threadkeep.loading import IMPORT_PATH, load_object
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.settings import Settings
from threadkeep.store.attachments import Attachments, life_of
from threadkeep.store.blobs import Blobs, BlobStore
from threadkeep.store.company import had_company
from threadkeep.store.thread_record import DamagedThread
from threadkeep.workspaces import Folder, Workspace, check_path
from threadkeep.workspaces.local import LocalWorkspace

logger = logging.getLogger(__name__)

_IGNORED = (".git", ".env*", "node_modules", ".venv*", "venv/", "__pycache__/")
_OURS = ".threadkeep-*"


class Access:
    def __init__(self, settings: Settings, store: BlobStore, directory: Path) -> None:
        self.most_bytes = settings.max_file_mib * MIB
        self._store = store
        self._workspace = _load(settings.workspace)
        try:
            self._ignored = Ignored([*_IGNORED, *settings.workspace_ignore, _OURS])
        except ValueError as error:
            raise SetupError(f"--workspace-ignore: {error}") from None
        self.is_ignored = lru_cache(100_000)(self._is_ignored)
        self.shadows = Shadows(directory, self.is_ignored, self.most_bytes)

    @property
    def has_workspace(self) -> bool:
        return self._workspace is not None

    def blobs(self, key: ThreadKey, thread: Thread) -> Blobs:
        return Blobs(self._store, key, thread.tree.first, has_files=thread.has_files)

    async def store(
        self, key: ThreadKey, thread: Thread, contents: AsyncIterable[tuple[str, bytes]]
    ) -> None:
        """Store files' contents, unless the thread turns out to have been deleted meanwhile."""
        await self.blobs(key, thread).put(contents)
        with suppress(DamagedThread):
            if (life := await life_of(self._store, key)) != thread.tree.first:
                await Blobs(self._store, key, life).erase_earlier_lives()

    def attachments(self, key: ThreadKey, thread: Thread) -> Attachments:
        return Attachments(self._store, key, thread.tree.first)

    async def had_company(self, key: ThreadKey, since: int) -> bool:
        return await had_company(self._store.database, key, since)

    async def open(self, key: ThreadKey) -> Folder | None:
        return await open_folder(self._workspace, key.app, key.user_id) if self._workspace else None

    async def erase_workspace(self, app: str, user_id: str) -> None:
        """Through the workspace's own `erase` if it has one, or else file by file."""
        with reaching():
            if erase := getattr(self._workspace, "erase", None):
                await asyncio.wait_for(erase(app, user_id), WORKSPACE_SECONDS)
            elif folder := await self.open(ThreadKey.of(app, user_id, "")):
                for path in await folder.scan(lambda _: False):
                    await folder.delete(path)

    def _is_ignored(self, path: str) -> bool:
        """Also true of what a sandbox may list but is no path of ours, such as "../x"."""
        try:
            return check_path(path) != path.removesuffix("/") or self._ignored.has(path)
        except Error, UnicodeError:
            return True


@contextmanager
def reaching() -> Iterator[None]:
    """A workspace is the operator's code, which may raise anything."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        cause = (
            error.strerror
            if isinstance(error, OSError) and error.strerror
            else type(error).__name__
        )
        logger.warning("the workspace failed: %s", cause)
        raise Error(Reason.WORKSPACE_UNAVAILABLE, "The workspace cannot be reached.") from None


def _load(target: Workspace | str | None) -> Workspace | None:
    if not isinstance(target, str):
        return target
    if not IMPORT_PATH.fullmatch(target):
        return LocalWorkspace(Path(target).expanduser())
    workspace: Workspace = load_object(target, "--workspace")
    if not hasattr(workspace, "open") or isinstance(workspace, type):
        raise SetupError(f"--workspace: {target} is not an object with an `open` method")
    return workspace
