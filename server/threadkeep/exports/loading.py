"""Stores an exported thread. Its runs keep their numbers, so nothing in them has to be changed."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from threadkeep.agui import transcript
from threadkeep.errors import Error, Reason, invalid
from threadkeep.exports import lines
from threadkeep.files.access import Access
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey, check_id, digest
from threadkeep.model.thread import Thread
from threadkeep.store import formats
from threadkeep.store.blobs import hash_of
from threadkeep.store.records import Change, RunRow
from threadkeep.tasks import Stint
from threadkeep.threads.threads import Threads, Unfinished

# The edits of moves of the head are numbered by the thread's version, which starts anew here.
_MOVES_FROM = -(2**30)
# Neither empty nor sound, so that a reader works the state out from the run's events.
_UNKNOWN_PATCH = b"?"


class Imports:
    def __init__(self, threads: Threads, access: Access) -> None:
        self._threads, self._access = threads, access

    async def load(
        self, app: str, user_id: str, first_line: str, texts: Sequence[str], offset: int
    ) -> bool:
        """False if the thread was all there before."""
        header: lines.Header = _parse(first_line, lines.Header, "header")
        if header.format > lines.FORMAT:
            raise invalid("header", "the export is of a newer Threadkeep. Upgrade this one")
        record = replace(header.record, as_read=None)
        if not (record.is_sound and record.exists) or record.importing:
            raise invalid("header", "its record is not that of a thread")
        key = ThreadKey.of(
            check_id(app or header.app, "app"),
            check_id(user_id or header.user_id, "user_id"),
            check_id(header.thread_id, "header.thread_id"),
        )

        async def attempt() -> bool:
            try:
                thread = (await self._threads.read(key)).thread
            except Unfinished as unfinished:
                thread = unfinished.thread
            if not thread.exists:
                thread = _made_for(record, thread)
            elif _origin(thread) != _origin(record):
                raise _taken(key, "There is another thread")
            elif not thread.importing:
                return False
            elif thread.importing[0] != record.version:
                raise _taken(key, "Another export has been partly imported as the thread")
            await self._load(key, thread, record, texts, offset)
            return True

        return await self._threads.retrying(key, attempt)

    async def _load(
        self, key: ThreadKey, thread: Thread, record: Thread, texts: Sequence[str], offset: int
    ) -> None:
        assert thread.importing
        if offset > (stored := thread.importing[1]):
            raise invalid("offset", f"only {stored} lines of the thread are stored")
        change, contents, stint = Change(key, thread), [], Stint()
        count, is_whole = stored, False
        for at in range(stored - offset, len(texts)):
            line = _parse(texts[at], lines.Body, field := f"lines[{at + offset}]")
            if is_whole or (isinstance(line, lines.End) and line.lines != count):
                raise invalid(field, "lines of the thread are missing, or are there twice")
            if isinstance(line, lines.Content):
                contents.append(await asyncio.to_thread(_checked, line, field))
            else:
                _add(change, line, record, field, at + offset)
            count, is_whole = count + 1, isinstance(line, lines.End)
            await stint.pause_if_long()
        if contents:  # They must be where a deletion can find them.
            change.thread = await self._threads.commit(Change(key, thread))
            await self._store(change, contents)
        if is_whole:
            change.thread = transitions.end_loading(change.thread, record)
        else:
            change.thread = replace(change.thread, importing=(record.version, count))
        await self._threads.commit(change)

    async def _store(self, change: Change, contents: list[lines.Content]) -> None:
        async def whole_files() -> AsyncIterator[tuple[str, bytes]]:
            for each in contents:
                if not each.is_attachment and len(each.data) == each.size:
                    yield each.hash, each.data

        key, thread = change.key, change.thread
        for each in contents:
            if len(each.data) < each.size:
                await self._access.blobs(key, thread).put_stretch(each.hash, each.start, each.data)
        await self._access.store(key, thread, whole_files())
        attached = {each.hash: each.data for each in contents if each.is_attachment}
        await self._access.attachments(key, thread).keep(attached)
        change.file_bytes = sum(len(each.data) for each in contents if not each.is_attachment)


def _parse(text: str, kind: Any, field: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise invalid(field, f"not a line of an export ({error})") from None


def _origin(thread: Thread) -> str:
    return thread.origin or digest(thread.epoch or str(thread.created_at)).hex()


def _made_for(record: Thread, remains: Thread) -> Thread:
    """A thread that only holds the place of `record`, with all of its runs' numbers."""
    if remains.unerased:
        raise Error(
            Reason.THREAD_CHANGED, "A deleted thread of that id is being erased. Try again."
        )
    return Thread(
        version=remains.version,
        # Instances may have cached the ids of a deleted thread, by its epoch.
        epoch=secrets.token_hex(8) if remains.version else record.epoch,
        created_at=record.created_at,
        updated_at=record.updated_at,
        tree=record.tree,
        title=record.title,
        moves=remains.moves + record.moves,
        former_memories=remains.former_memories,
        origin=_origin(record),
        importing=(record.version, 0),
    )


def _taken(key: ThreadKey, what: str) -> Error:
    return Error(Reason.THREAD_EXISTS, f"{what} {key.thread_id!r}. Delete it first.")


def _checked(content: lines.Content, field: str) -> lines.Content:
    is_whole, size = len(content.data) == content.size, lines.CONTENT_BYTES
    is_stretch = content.start % size == 0 and 0 <= content.start < content.size > size
    if not (hash_of(content.data) == content.hash if is_whole else is_stretch):
        raise invalid(field, "its data is not what was exported")
    return content


def _add(change: Change, line: lines.Body, record: Thread, field: str, place: int) -> None:
    match line:
        case lines.Run(number) | lines.Events(number) if number not in record.tree:
            raise invalid(field, f"the thread has no run {number}")
        case lines.Run():
            change.runs.append(_row(line, record))
        case lines.Events(number, entries):
            change.logs += formats.dump_log(number, entries)
        case lines.State(state):
            change.state = formats.dump(state)
        case lines.Item(number, request):
            change.new_items[number] = formats.dump(request, number)
        case lines.FileEdits(number, edits):
            number = number if number > 0 else _MOVES_FROM - place
            change.edits[number] = formats.dump_edits(edits, number)
        case lines.Feedback(vote):
            change.votes.append(vote)


def _row(run: lines.Run, record: Thread) -> RunRow:
    number, parent = run.number, record.tree.parent(run.number)
    if not (run.piece and run.ids and run.summary and run.messages is not None):
        return RunRow(number, parent, b"", b"", b"", _UNKNOWN_PATCH)
    piece = formats.dump_piece(replace(run.piece, body=transcript.body_of(run.messages)), number)
    state = formats.dump_patch(run.state_patch, number, piece) if run.state_patch else None
    ids, summary = formats.dump(run.ids, number), formats.dump(run.summary, number)
    return RunRow(number, parent, piece, ids, summary, state)
