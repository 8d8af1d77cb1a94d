"""Finds what one run does to the files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack

from msgspec.structs import replace

from threadkeep.agui.fold import Fold
from threadkeep.errors import Error
from threadkeep.files import ledger, moves
from threadkeep.files.access import Access, reaching
from threadkeep.files.declared import declared_files
from threadkeep.files.ledger import Files
from threadkeep.files.shadow import Shadow
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import formats
from threadkeep.store.blobs import hash_of
from threadkeep.store.database import Unavailable
from threadkeep.store.records import Change, Edit, Edits, Version

# The run's ending waits for the comparison, but not for a workspace that hangs.
_END_SECONDS = 120


class Tracker:
    """`begin` before the agent is called, `end` when it has halted, `record` with the ending."""

    def __init__(self, access: Access, key: ThreadKey) -> None:
        self._access, self._key = access, key
        self._held = ExitStack()
        self._shadow: Shadow | None = None
        self._identity = self._path = ""
        self._before: Files | None = None
        self._seen: Edits = {}
        self._recorded: Edits | None = None

    async def begin(self, thread: Thread) -> str | None:
        """Note the workspace's files, and return its path for the agent."""
        with reaching():
            if not (folder := await self._access.open(self._key)):
                return None
            self._shadow = self._held.enter_context(self._access.shadows.hold(self._key.user_key))
            found = await self._shadow.refresh(folder)
            if folder.identity != thread.workspace and thread.has_files:
                blobs = self._access.blobs(self._key, thread)
                stored = ledger.files_at(await blobs.edits(), thread.tree.branch(thread.head))
                missing = {p: Edit(None, v) for p, v in stored.items() if v.hash and p not in found}
                await moves.apply(folder, blobs, missing)
                found = await self._shadow.refresh(folder)
        self._identity, self._path, self._before = folder.identity, folder.path, found
        return folder.path

    async def end(self) -> None:
        if self._before is None or self._shadow is None:
            return
        before = self._before
        try:
            with reaching():
                async with asyncio.timeout(_END_SECONDS):
                    folder = await self._access.open(self._key)
                    # In a workspace that was replaced meanwhile, nothing is the agent's deletion.
                    if folder is None or folder.identity != self._identity:
                        return
                    after = await self._shadow.refresh(folder)
        except Error:
            return  # The tool results still count.
        if after is not before:
            paths = {path for path, _ in before.items() ^ after.items()}
            self._seen = {path: Edit(before.get(path), after.get(path)) for path in paths}

    async def record(self, change: Change, fold: Fold) -> None:
        """Store the contents, and add the run's edits to the change that ends it."""
        if self._recorded is None:
            self._recorded = await self._store(change.thread, fold)
        thread = change.thread
        if self._recorded:
            change.edits[thread.head] = formats.dump_edits(self._recorded, thread.head)
        if self._recorded or self._identity:
            has_files = thread.has_files or bool(self._recorded)
            change.thread = replace(
                thread, has_files=has_files, workspace=self._identity or thread.workspace
            )

    def close(self) -> None:
        self._held.close()

    async def _store(self, thread: Thread, fold: Fold) -> Edits:
        declared = versions_declared(self._access, fold, self._path)
        if not (self._seen or declared):
            return {}
        blobs, edits = self._access.blobs(self._key, thread), dict(self._seen)
        if edits and await blobs.had_company(fold.started_at):
            # The comparison cannot tell whose work a change is. Only a tool's own word can.
            for path, edit in edits.items():
                is_ours = path in declared and _same(declared[path][0], edit.after)
                edits[path] = edit._replace(is_doubtful=not is_ours)
        contents = {}
        if unseen := declared.keys() - edits.keys():
            try:
                stored = ledger.files_at(await blobs.edits(), thread.tree.branch(thread.head))
            except Unavailable:
                raise
            except Error:
                stored = {}  # Damage must not keep the run from ending.
            for path in unseen:
                version, data = declared[path]
                before = (self._before or {}).get(path) or stored.get(path)
                if not _same(before, version):
                    edits[path] = Edit(before, version)
                    if version and version.hash:
                        contents[version.hash] = data
        in_shadow = {v.hash for path in edits for v in self._versions_seen(path) if v and v.hash}

        async def all_contents() -> AsyncIterator[tuple[str, bytes]]:
            if self._shadow:
                for name in in_shadow - contents.keys():
                    yield name, await self._shadow.contents(name)
            for name, data in contents.items():
                yield name, data

        await blobs.put(all_contents())
        return edits

    def _versions_seen(self, path: str) -> tuple[Version | None, ...]:
        return self._seen[path][:2] if path in self._seen else ((self._before or {}).get(path),)


def versions_declared(
    access: Access, fold: Fold, workspace_path: str = ""
) -> dict[str, tuple[Version | None, bytes]]:
    found: dict[str, tuple[Version | None, bytes]] = {}
    for path, data in declared_files(fold, workspace_path).items():
        if access.is_ignored(path):
            continue
        if data is None:
            found[path] = None, b""
        else:
            found[path] = (
                Version(hash_of(data) if len(data) <= access.most_bytes else "", len(data)),
                data,
            )
    return found


def _same(one: Version | None, other: Version | None) -> bool:
    """Tool results do not say whether a file is executable."""
    return (one and one[:2]) == (other and other[:2])
