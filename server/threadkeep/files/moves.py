"""Moves a workspace's files with a thread's head.

The plan is committed with the head, and carried out afterwards. Carrying it out is safe to repeat,
so whoever takes over after a crash finishes it.
"""

import logging
from collections.abc import AsyncIterator, Iterator

from msgspec.structs import replace

from threadkeep.errors import Error, Reason
from threadkeep.files import ledger
from threadkeep.files.access import Access, reaching
from threadkeep.files.ledger import FileChange
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import formats
from threadkeep.store.blobs import Blobs
from threadkeep.store.records import Change, Edit, Edits
from threadkeep.tasks import for_each
from threadkeep.workspaces import Folder

logger = logging.getLogger(__name__)

_BATCH_FILES, _BATCH_BYTES, _WRITES_AT_ONCE = 200, 8 * MIB, 8
_UNSAVED = "The file {!r} changed before it could be saved. Try again."


async def plan(
    access: Access, key: ThreadKey, thread: Thread, head: int, *, force: bool, change: Change | None
) -> list[FileChange]:
    """What moving the head does to the files. With a `change`, add the plan to that."""
    blobs = access.blobs(key, thread)
    way = await blobs.edits(), thread.tree.branch(thread.head), thread.tree.branch(head)
    moves, unseen = ledger.between(*way), ledger.unseen_between(*way)
    moves = {path: edit for path, edit in moves.items() if not access.is_ignored(path)}
    if not moves or not access.has_workspace:
        return unseen + ledger.file_changes(moves, None, is_new=False, force=True)
    with reaching(), access.shadows.hold(key.user_key) as shadow:
        folder = await access.open(key)
        assert folder is not None
        is_new = folder.identity != thread.workspace
        file_changes = ledger.file_changes(
            moves, await shadow.refresh(folder), is_new=is_new, force=force
        )
        applied = {
            s.path: Edit(s.found, s.wanted, s.is_conflict) for s in file_changes if s.is_applied
        }
        if change and applied:

            async def overwritten() -> AsyncIterator[tuple[str, bytes]]:
                for path, (found, _, is_conflict) in applied.items():
                    if is_conflict and found:
                        if (data := await shadow.contents(path, found.hash)) is None:
                            raise Error(Reason.WORKSPACE_UNAVAILABLE, _UNSAVED.format(path))
                        yield found.hash, data

            await access.store(key, thread, overwritten())
            number = -(thread.version + 1)
            change.edits[number] = formats.dump_edits(applied, number)
            change.thread = replace(change.thread, restoring=number)
    return unseen + file_changes


async def finish(access: Access, key: ThreadKey, thread: Thread) -> None:
    """Carry out the thread's plan, if it has one. A file that changed since is left alone."""
    if thread.restoring is None or not access.has_workspace:
        return
    blobs = access.blobs(key, thread)
    planned = (await blobs.edits()).get(thread.restoring, {})
    with reaching(), access.shadows.hold(key.user_key) as shadow:
        folder = await access.open(key)
        assert folder is not None
        found = await shadow.refresh(folder)
        await apply(folder, blobs, {p: e for p, e in planned.items() if found.get(p) == e.before})


async def apply(folder: Folder, blobs: Blobs, edits: Edits) -> None:
    async def put(path: str, data: bytes | None) -> None:
        after = edits[path].after
        try:
            if after is None:
                await folder.delete(path)
            elif data is None:
                raise Error(Reason.HISTORY_DAMAGED, "its stored contents are damaged")
            else:
                await folder.write(path, data, after.is_executable)
        except (Error, PermissionError) as error:  # Trying again would not help.
            logger.warning("the file %r was left as it is: %s", path, error)

    async def put_all(contents: dict[str, bytes | None]) -> None:
        await for_each(contents, lambda path: put(path, contents[path]), _WRITES_AT_ONCE)

    # Deletions go first, since a file may be where a folder has to go.
    await put_all({path: None for path, edit in edits.items() if edit.after is None})
    for batch in _batches(edits):
        contents = await blobs.get(set(batch.values()))
        await put_all({path: contents.get(name) for path, name in batch.items()})


def _batches(edits: Edits) -> Iterator[dict[str, str]]:
    """The hash to write at each path, a bounded amount at a time."""
    batch: dict[str, str] = {}
    size = 0
    for path, edit in edits.items():
        if edit.after:
            batch[path], size = edit.after.hash, size + edit.after.size
            if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
                yield batch
                batch, size = {}, 0
    if batch:
        yield batch
