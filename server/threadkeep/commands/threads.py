"""A user's threads: listing, describing, renaming and deleting them."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.errors import Error, invalid
from threadkeep.files.access import Access
from threadkeep.model.tree import Tree
from threadkeep.runs.registry import Busy, Runs
from threadkeep.runs.request import Caller
from threadkeep.runs.start import memory_id
from threadkeep.store import formats
from threadkeep.store.instances import Instances
from threadkeep.store.queries import Queries
from threadkeep.store.records import Change, Thread, ThreadKey, digest
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads, not_found, receipt

# A deletion erases this many runs itself, and leaves the rest to the background, in batches, so
# that a long thread holds up neither its caller nor the writes of others.
_ERASE_AT_ONCE, _ERASE_BATCH = 25, 200
_EXPIRY_SECONDS = 3600


class Catalogue:
    def __init__(self, threads: Threads, runs: Runs, queries: Queries, access: Access) -> None:
        self._access = access
        self._threads, self._runs, self._queries = threads, runs, queries
        self._erasing: set[ThreadKey] = set()
        threads.on_commit.append(self._schedule)

    async def page(
        self, caller: Caller, size: int, token: str
    ) -> tuple[list[tuple[str, Thread]], str]:
        """Threads by id, the one that was last active first, and the token for the next page."""
        before = None
        if token:
            if not (match := re.fullmatch(r"([0-9]{1,15})\.([0-9a-f]{32})", token)):
                raise invalid("page_token", "not one that this service gave out")
            before = int(match[1]), bytes.fromhex(match[2])
        found = await self._queries.threads(digest(caller.app, caller.user_id), size + 1, before)
        if len(found) <= size:
            return found, ""
        thread_id, last = found[size - 1]
        return found[:size], f"{last.updated_at}.{caller.key(thread_id).thread_key.hex()}"

    async def get(self, key: ThreadKey) -> Thread:
        thread = (await self._threads.read(key)).thread
        if not thread.exists:
            raise not_found(key)
        return thread

    async def update(
        self, key: ThreadKey, *, title: str | None, metadata: Json, request_id: str = ""
    ) -> Thread:
        """Set the title and replace the metadata, where each is not None."""
        changes: dict[str, Json] = {}
        if title is not None:
            if len(title.encode()) > limits.TITLE_BYTES:
                raise limits.exceeded("title", limits.TITLE_BYTES)
            if not title.strip():
                raise invalid("title", "expected some text")
            changes["title"] = title
        if metadata is not None:
            if not isinstance(metadata, dict):
                raise invalid("metadata_json", "expected a JSON object")
            if len(codec.encode(metadata)) > limits.METADATA_BYTES:
                raise limits.exceeded("metadata_json", limits.METADATA_BYTES)
            changes["metadata"] = metadata

        async def decide(reading: Reading) -> Change:
            if not reading.thread.exists:
                raise not_found(key)
            return Change(key, replace(reading.thread, **changes))

        return await self._threads.change(key, decide, receipt("update", request_id))

    async def delete(self, key: ThreadKey, request_id: str = "") -> Sequence[str]:
        """Remove all content, and return the ids under which the agent remembers the thread."""

        async def decide(reading: Reading) -> Change:
            thread = reading.thread
            if not thread.exists:
                raise not_found(key)
            if thread.live:
                raise Busy
            return _deletion(key, thread)

        done = receipt("delete", request_id)
        thread = await self._runs.stopping_first(
            key, lambda: self._threads.change(key, decide, done)
        )
        return thread.former_memories

    async def expire_forever(self, roster: Instances, retention: float) -> None:
        """Delete each thread that nothing has changed for so many seconds."""

        async def decide(reading: Reading) -> Change | None:
            thread = reading.thread
            is_idle = thread.exists and not thread.is_busy and thread.changed_at < deadline
            return _deletion(reading.key, thread) if is_idle else None

        while True:
            deadline = clock.now() - round(retention * 1000)
            with suppress(Error):
                async for key in roster.unused_since(deadline):
                    await self._threads.change(key, decide)
            await asyncio.sleep(min(retention / 4, _EXPIRY_SECONDS))

    def _schedule(self, change: Change) -> None:
        key, thread = change.key, change.thread
        if thread.unerased and thread.owner == self._threads.instance and key not in self._erasing:
            self._erasing.add(key)
            self._threads.tasks.spawn(self._erase_rest(key), "erase")

    async def _erase_rest(self, key: ThreadKey) -> None:
        async def decide(reading: Reading) -> Change | None:
            if not reading.thread.unerased:
                return None
            await self._access.blobs(key, reading.thread).erase_earlier_lives()
            return _erase(Change(key, reading.thread), _ERASE_BATCH)

        try:
            while (await self._threads.change(key, decide)).unerased:
                pass
        except Error:
            self._threads.doubt()  # The check of our own threads takes it up again.
        finally:
            self._erasing.discard(key)


def _deletion(key: ThreadKey, thread: Thread) -> Change:
    """The row stays, so that a tab left open cannot import the conversation again."""
    size = thread.tree.size
    remains = Thread(
        version=thread.version,
        epoch=secrets.token_hex(8),
        tree=Tree(size, first=size + 1),
        moves=thread.moves + 1,
        former_memories=[memory_id(thread, run) for run in thread.memories],
        unerased=((thread.unerased or (thread.tree.first,))[0], size),
    )
    items = [item.number for item in thread.queue.items]
    change = Change(key, remains, formats.dump({}), old_items=items)
    # Files are erased in the background, which only runs while some runs are left to erase.
    return change if thread.has_files or thread.unerased else _erase(change, _ERASE_AT_ONCE)


def _erase(change: Change, most: int) -> Change:
    first, last = change.thread.unerased or (0, 0)
    start = max(first, last - most + 1)
    change.erases = (start, last)
    change.thread = replace(change.thread, unerased=(first, start - 1) if start > first else None)
    return change
