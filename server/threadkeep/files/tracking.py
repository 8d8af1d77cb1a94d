"""Finds what one run does to the files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from threadkeep.agui.fold import Fold
from threadkeep.errors import Error
from threadkeep.files import ledger, moves
from threadkeep.files.access import Access, reaching
from threadkeep.files.baseline import MOST_FILES, Baseline
from threadkeep.files.declared import declared_files
from threadkeep.files.ledger import Files
from threadkeep.files.shadow import Hold
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import formats
from threadkeep.store.blobs import Blobs, hash_of
from threadkeep.store.database import Unavailable
from threadkeep.store.records import Change, Edit, Edits, Version

# The run's ending waits for the comparison, but not for a workspace that hangs.
_END_SECONDS = 120


class Tracker:
    """`begin` before the agent is called, `end` when it has halted, `record` with the ending."""

    def __init__(self, access: Access, key: ThreadKey) -> None:
        self._access, self._key = access, key
        self._held = ExitStack()
        self._shadow: Hold | None = None
        self._identity = self._path = ""
        self._before: Files | None = None
        self._seen: Edits = {}
        self._is_unseen = False
        self._recorded: Edits | None = None
        # Earlier contents from the run's first owner, by hash.
        self._inherited: dict[str, bytes] = {}

    async def baseline(self) -> Baseline | None:
        """After `begin`: what the run's next owner needs."""
        if self._before is None or len(self._before) > MOST_FILES:
            return None
        return await Baseline.of(self._identity, self._path, self._before, self._contents)

    def inherit(self, baseline: Baseline | None, *, has_begun: bool) -> None:
        """Go on from another owner's `begin`. Without its baseline, not all edits can be seen."""
        if baseline:
            self._identity, self._path = baseline.identity, baseline.path
            self._before, self._inherited = baseline.files, baseline.contents
        else:
            self._is_unseen = has_begun and self._access.has_workspace

    async def catch_up(self) -> None:
        """Keep the contents that the baseline had no room for, before the run changes those too."""
        if self._before is not None:
            with suppress(Error), reaching():
                if folder := await self._access.open(self._key):
                    await self._hold().refresh(folder)

    async def begin(self, thread: Thread) -> str | None:
        """Note the workspace's files, and return its path for the agent."""
        if self._before is not None:
            return self._path
        with reaching():
            if not (folder := await self._access.open(self._key)):
                return None
            found = await self._hold().refresh(folder)
            if folder.identity != thread.workspace and thread.has_files:
                blobs = self._access.blobs(self._key, thread)
                stored = ledger.files_at(await blobs.edits(), thread.tree.branch(thread.head))
                missing = {p: Edit(None, v) for p, v in stored.items() if v.hash and p not in found}
                await moves.apply(folder, blobs, missing)
                found = await self._hold().refresh(folder)
        self._identity, self._path, self._before = folder.identity, folder.path, found
        return folder.path

    async def end(self) -> None:
        if self._before is None:
            return
        before = self._before
        try:
            with reaching():
                async with asyncio.timeout(_END_SECONDS):
                    folder = await self._access.open(self._key)
                    # In a workspace that was replaced meanwhile, nothing is the agent's deletion.
                    if folder is None or folder.identity != self._identity:
                        return
                    after = await self._hold().refresh(folder)
        except Error:
            self._is_unseen = True  # The tool results still count.
            return
        if after is not before:
            paths = {path for path, _ in before.items() ^ after.items()}
            self._seen = {path: Edit(before.get(path), after.get(path)) for path in paths}

    async def record(self, change: Change, fold: Fold) -> None:
        """Store the contents, and add the run's edits to the change that ends it."""
        if self._recorded is None:
            edits = await self._store(change.thread, fold)
            self._recorded = edits | ledger.UNSEEN if self._is_unseen else edits
        thread = change.thread
        if self._recorded:
            change.edits[thread.head] = formats.dump_edits(self._recorded, thread.head)
            written = {edit.after for edit in self._recorded.values()}
            change.file_bytes = sum(each.size for each in written if each and each.hash)
        if self._recorded or self._identity:
            has_files = thread.has_files or bool(self._recorded)
            change.thread = replace(
                thread, has_files=has_files, workspace=self._identity or thread.workspace
            )

    def close(self) -> None:
        self._held.close()

    def _hold(self) -> Hold:
        if self._shadow is None:
            self._shadow = self._held.enter_context(self._access.shadows.hold(self._key.user_key))
        return self._shadow

    async def _store(self, thread: Thread, fold: Fold) -> Edits:
        declared = versions_declared(self._access, fold, self._path)
        if not (self._seen or declared):
            return {}
        blobs, edits = self._access.blobs(self._key, thread), dict(self._seen)
        if edits and await self._access.had_company(self._key, fold.started_at):
            # The comparison cannot tell whose work a change is. Only a tool's own word can.
            for path, edit in edits.items():
                is_ours = path in declared and _same(declared[path][0], edit.after)
                edits[path] = edit._replace(is_doubtful=not is_ours)
        contents = {}
        if unseen := declared.keys() - edits.keys():
            stored = ledger.files_at(await _earlier_edits(blobs), thread.tree.branch(thread.head))
            for path in unseen:
                version, data = declared[path]
                before = (self._before or {}).get(path) or stored.get(path)
                if not _same(before, version):
                    edits[path] = Edit(before, version)
                    if version and version.hash:
                        contents[version.hash] = data
        seen = {v.hash: path for path in edits for v in self._versions_seen(path) if v and v.hash}
        lost: set[str] = set()

        async def all_contents() -> AsyncIterator[tuple[str, bytes]]:
            for name in seen.keys() - contents.keys():
                if (data := await self._contents(seen[name], name)) is None:
                    lost.add(name)
                else:
                    yield name, data
            for name, data in contents.items():
                yield name, data

        await self._access.store(self._key, thread, all_contents())
        if lost:
            for number, earlier in (await _earlier_edits(blobs)).items():
                if number > 0:  # A run stored both versions of each of its edits.
                    lost -= {v.hash for edit in earlier.values() for v in edit[:2] if v}
        return _untracking(edits, lost)

    async def _contents(self, path: str, name: str) -> bytes | None:
        if name in self._inherited:
            return self._inherited[name]
        with suppress(Error), reaching():
            return await self._shadow.contents(path, name) if self._shadow else None
        return None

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


async def _earlier_edits(blobs: Blobs) -> dict[int, Edits]:
    try:
        return await blobs.edits()
    except Unavailable:
        raise
    except Error:
        return {}  # Damage must not keep the run from ending.


def _untracking(edits: Edits, lost: set[str]) -> Edits:
    """A version whose contents are lost is untracked, so a move reports it and touches nothing."""

    def known(version: Version | None) -> Version | None:
        return Version("", version.size) if version and version.hash in lost else version

    return {p: e._replace(before=known(e.before), after=known(e.after)) for p, e in edits.items()}


def _same(one: Version | None, other: Version | None) -> bool:
    """Tool results do not say whether a file is executable."""
    return (one and one[:2]) == (other and other[:2])
