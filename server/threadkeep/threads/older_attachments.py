"""Takes the attachments out of a thread that release 0.1.0 stored, when it is first read."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from threadkeep import logs
from threadkeep.agui import codec, transcript
from threadkeep.agui.attachments import Detacher
from threadkeep.agui.events import NOTE, Event, Json, pick
from threadkeep.agui.log import Entry
from threadkeep.model.keys import ThreadKey
from threadkeep.store import formats
from threadkeep.store.attachments import Attachments
from threadkeep.store.blobs import BlobStore
from threadkeep.store.database import Unavailable
from threadkeep.store.older_rows import OlderRows
from threadkeep.store.queries import Head
from threadkeep.store.records import LogRow
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

_REMEMBERED = 100_000
# A row may be 16 MiB, and is held several times over while it is rewritten.
_ROWS_AT_ONCE = 2


class OlderAttachments:
    def __init__(self, store: BlobStore, tasks: Tasks) -> None:
        self._store, self._tasks = store, tasks
        self._room = asyncio.Semaphore(_ROWS_AT_ONCE)
        self._under_way: dict[bytes, asyncio.Task[bool]] = {}
        # Reading commits nothing, so a thread's record says that it is done only after a change.
        self._done: LRUCache[bytes, bool] = LRUCache(_REMEMBERED)

    def is_done(self, key: ThreadKey) -> bool:
        return key.thread_key in self._done

    async def take_out(self, key: ThreadKey, head: Head) -> bool:
        """Whether it is done. If not, the thread is whole all the same. It outlives its caller."""
        if not (task := self._under_way.get(key.thread_key)):
            task = self._tasks.start(self._take_out(key, head), "older attachments")
            self._under_way[key.thread_key] = task
        await asyncio.wait([task])
        return task.result()

    async def _take_out(self, key: ThreadKey, head: Head) -> bool:
        try:
            await _Rewriting(self._store, key, head, self._room).run()
        except Unavailable:
            logger.warning("attachments stay inline for now", extra=logs.about(key))
            return False
        finally:
            del self._under_way[key.thread_key]
        self._done[key.thread_key] = True
        return True


class _Rewriting:
    def __init__(
        self, store: BlobStore, key: ThreadKey, head: Head, room: asyncio.Semaphore
    ) -> None:
        self._thread, self._state, self._room = head.thread, head.state, room
        self._rows = OlderRows(store.database, key)
        self._held = Attachments(store, key, head.thread.tree.first)
        self._names: set[str] = set()

    async def run(self) -> None:
        rows, thread = self._rows, self._thread
        for number in await rows.long_runs():
            async with self._room:
                piece, state = await rows.run(number)
                if new := await self._detached(number, _run, piece, state, number):
                    await rows.replace_run(number, piece, *new)
        for number, position in await rows.long_logs():
            async with self._room:
                row = await rows.log(number, position)
                if events := await self._detached(number, _log, row):
                    await rows.replace_log(row, events)
        for item in thread.queue.items:
            async with self._room:
                stored = await rows.item(item.number)
                if request := await self._detached(None, _item, stored, item.number):
                    await rows.replace_item(item.number, request)
        if self._state and (state := await self._detached(None, _state, self._state)):
            await rows.replace_state(thread.version, state)

    async def _detached[T](self, run: int | None, rewrite: Callable[..., T], *row: Any) -> T | None:
        """A row's new value, once its attachments are stored. None if it is to stay as it is."""
        if run is not None and run not in self._thread.tree:  # It is about to be erased.
            return None
        # What an agent has been sent must not change by a single character.
        detacher = Detacher(self._held.life, is_exact=True, copies_of=self._names)
        try:
            new = await asyncio.to_thread(rewrite, detacher, *row)
        except formats.Damaged, msgspec.DecodeError:
            return None
        if not (detacher.contents and await self._held.keep(detacher.contents)):
            return None
        self._names.update(detacher.contents)
        return new


def _run(
    detacher: Detacher, stored: bytes, state: bytes | None, number: int
) -> tuple[bytes, bytes | None]:
    changes = state and formats.load_patch(state, number, stored)
    if stored:  # Otherwise it was too large to store, and is rebuilt from the log.
        piece = formats.load_piece(stored, number)
        held = [transcript.messages_in([piece.body]), piece.edits, piece.late]
        messages, edits, late = detacher.detach(codec.decode(codec.encode(held)))
        piece = replace(piece, body=transcript.body_of(messages), edits=edits, late=late)
        stored = formats.dump_piece(piece, number)
    # A later patch may reach into a source, so here each source stays a `data` one.
    return stored, state and formats.dump_patch(detacher.detach_strings(changes), number, stored)


def _log(detacher: Detacher, row: LogRow) -> bytes:
    entries = []
    for entry in formats.load_log(row):
        if entry is None:
            raise formats.Damaged
        entries.append(Entry(entry.position, entry.time, _event(detacher, entry.event)))
    return formats.dump_log_row(row.number, entries)


def _event(detacher: Detacher, event: Event) -> Event:
    if event["type"] in ("STATE_SNAPSHOT", "STATE_DELTA"):
        return dict(detacher.detach_strings(event))
    event = dict(detacher.detach_event(event))
    if event["type"] == "RUN_STARTED" and "input" in event:
        event["input"] = _with_detached(detacher, event["input"], "messages")
    if note := event.get(NOTE):
        note = _with_detached(detacher, note, "edits", "late", "earlier")
        event[NOTE] = note | detacher.detach_strings(pick(note, "state"))
    return event


def _item(detacher: Detacher, stored: bytes, number: int) -> bytes:
    request = formats.load(stored, dict, number)
    return formats.dump(_with_detached(detacher, request, "messages", "state"), number)


def _state(detacher: Detacher, stored: bytes) -> bytes:
    return formats.dump(detacher.detach(formats.load(stored, Any)))


def _with_detached(detacher: Detacher, value: dict[str, Json], *keys: str) -> dict[str, Json]:
    return value | dict(detacher.detach(pick(value, *keys)))
