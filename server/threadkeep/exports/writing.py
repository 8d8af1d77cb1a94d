"""A user's threads as the lines of an export. Each thread is as it stood at one moment."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from itertools import batched
from typing import NamedTuple

from msgspec.structs import replace

from threadkeep.agui import codec, transcript
from threadkeep.agui.events import ENDINGS, Json, omit
from threadkeep.auth.forwarding import SEALED
from threadkeep.errors import Error, Reason
from threadkeep.exports import lines
from threadkeep.files.access import Access
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.model.summary import Ids, Summary
from threadkeep.store import formats
from threadkeep.store.database import Database
from threadkeep.store.feedback import Votes
from threadkeep.store.overview import Overview
from threadkeep.store.records import Edits, RunRow
from threadkeep.store.thread_record import DamagedThread
from threadkeep.store.thread_rows import ThreadRows
from threadkeep.store.writer import Stale
from threadkeep.tasks import Stint
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads, Unfinished

logger = logging.getLogger(__name__)

# In characters, so that it fits a response at four bytes each.
_PART_LENGTH = 3 * MIB // 4
_WORTH_SENDING = MIB // 4
_FILES_AT_ONCE = 8


class Part(NamedTuple):
    text: str
    threads_done: int
    thread_count: int


class Exports:
    def __init__(self, threads: Threads, database: Database, access: Access) -> None:
        self._threads, self._database, self._access = threads, database, access
        self._overview, self._votes = Overview(database), Votes(database)

    async def of_user(self, app: str, user_id: str) -> AsyncGenerator[Part]:
        count, done, stint = await self._overview.count(digest(app, user_id)), 0, Stint()
        pending = bytearray()
        async with aclosing(self._lines(app, user_id, count)) as every:
            async for line in every:
                pending += codec.encode(line) + b"\n"
                done += isinstance(line, lines.End | lines.Damaged)
                if len(pending) > _WORTH_SENDING or isinstance(line, lines.Opening | lines.Closing):
                    text, pending = pending.decode(), bytearray()
                    for start in range(0, len(text), _PART_LENGTH):
                        yield Part(text[start : start + _PART_LENGTH], done, count)
                await stint.pause_if_long()

    async def _lines(self, app: str, user_id: str, count: int) -> AsyncGenerator[object]:
        yield lines.Opening(lines.FORMAT, count)
        written = 0
        async for rows in self._overview.all_of(digest(app, user_id)):
            for key in (row.key for row in rows if row.listed.updated_at):
                try:
                    reading, requests = await self._read(key)
                except DamagedThread, Unfinished:
                    yield lines.Damaged(key.thread_id)
                    continue
                if reading.thread.exists:
                    yield lines.Header(
                        lines.FORMAT, *key[:3], replace(reading.thread, as_read=None)
                    )
                    total = 0
                    async for line in self._body(reading, requests):
                        total += 1
                        yield line
                    if reading.thread.epoch and await reading.was_deleted():
                        message = (
                            f"The thread {key.thread_id!r} was deleted meanwhile. Export again."
                        )
                        raise Error(Reason.THREAD_CHANGED, message)
                    yield lines.End(total)
                    written += 1
        yield lines.Closing(written)

    async def _read(self, key: ThreadKey) -> tuple[Reading, dict[int, dict[str, Json] | None]]:
        """With its queue's requests, as those rows go once they are sent."""
        while True:
            reading = await self._threads.read(key)
            with suppress(Stale):
                items = reading.thread.queue.items
                return reading, {item.number: await reading.request(item) for item in items}

    async def _body(
        self, reading: Reading, requests: dict[int, dict[str, Json] | None]
    ) -> AsyncIterator[lines.Body]:
        key, thread = reading.key, reading.thread
        rows, tree = ThreadRows(self._database, key), thread.tree
        async for run in rows.runs(tree.first, tree.size - bool(thread.live)):
            yield _run(run)
        async for log in rows.logs(tree.first, tree.size):
            entries = [entry for entry in formats.load_log(log) if entry]
            if log.number == thread.live:  # It may have ended since.
                entries = [entry for entry in entries if entry.event["type"] not in ENDINGS]
            if entries:
                yield lines.Events(log.number, entries)
        for number, request in requests.items():
            if request:
                yield lines.Item(number, omit(request, SEALED))
        async for line in self._files(reading):
            yield line
        async for line in self._attachments(reading):
            yield line
        for vote in await self._votes.of_thread(key) if thread.has_feedback else ():
            yield lines.Feedback(vote)
        yield lines.State(await reading.state())

    async def _files(self, reading: Reading) -> AsyncIterator[lines.Body]:
        thread = reading.thread
        blobs, ledger = self._access.blobs(reading.key, thread), dict[int, Edits]()
        with _unless_damaged():
            ledger = await blobs.edits()
        ledger = {
            n: ledger[n] for n in sorted(ledger) if n <= thread.tree.size and n != thread.live
        }
        for number, edits in ledger.items():
            yield lines.FileEdits(number, edits)
        versions = (v for edits in ledger.values() for edit in edits.values() for v in edit[:2])
        names = sorted({version.hash for version in versions if version and version.hash})
        for some in batched(names, _FILES_AT_ONCE, strict=False):
            for name, data in sorted((await blobs.get(some)).items()):
                for start in range(0, len(data) or 1, lines.CONTENT_BYTES):
                    yield lines.Content(name, len(data), data[start:][: lines.CONTENT_BYTES], start)

    async def _attachments(self, reading: Reading) -> AsyncIterator[lines.Body]:
        held = self._access.attachments(reading.key, reading.thread)
        for name, size in await held.all():
            data = None
            with _unless_damaged():
                data = b"".join([part async for part in held.read(name, size, range(size))])
            if data:
                yield lines.Content(name, size, data, is_attachment=True)


def _run(row: RunRow) -> lines.Run:
    number = row.number
    try:
        piece = formats.load_piece(row.piece, number)
        return lines.Run(
            number,
            transcript.messages_in([piece.body]),
            replace(piece, body=b""),
            formats.load(row.ids, Ids, number),
            formats.load(row.summary, Summary, number),
            formats.load_patch(row.state, number, row.piece) if row.state else None,
        )
    except formats.Damaged:
        return lines.Run(number)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """What is lost already must not keep a user from having the rest."""
    try:
        yield
    except Error as error:
        if error.reason is not Reason.HISTORY_DAMAGED:
            raise
        logger.warning("left out of an export: %s", error.message)
