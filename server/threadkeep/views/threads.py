"""A user's threads, one thread, and its queue."""

import re
from contextlib import suppress

from threadkeep.auth.caller import Caller
from threadkeep.errors import invalid, unknown_thread
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.model.thread import Thread
from threadkeep.store.queries import ListedThread, Queries
from threadkeep.store.writer import Stale
from threadkeep.threads.items import Queued
from threadkeep.threads.threads import Threads


class ThreadReader:
    def __init__(self, threads: Threads, queries: Queries) -> None:
        self._threads, self._queries = threads, queries

    async def page(self, caller: Caller, size: int, token: str) -> tuple[list[ListedThread], str]:
        """The thread that was last active first, and the token for the next page."""
        before = None
        if token:
            if not (match := re.fullmatch(r"([0-9]{1,15})\.([0-9a-f]{32})", token)):
                raise invalid("page_token", "not one that this service gave out")
            before = int(match[1]), bytes.fromhex(match[2])
        found = await self._queries.threads(digest(caller.app, caller.user_id), size + 1, before)
        if len(found) <= size:
            return found, ""
        last = found[size - 1]
        return found[:size], f"{last.updated_at}.{last.thread_key.hex()}"

    async def get(self, key: ThreadKey) -> Thread:
        thread = (await self._threads.read(key)).thread
        if not thread.exists:
            raise unknown_thread(key.thread_id)
        return thread

    async def queue(self, caller: Caller, key: ThreadKey) -> tuple[Thread, list[Queued]]:
        while True:
            reading = await self._threads.read(key)
            with suppress(Stale):
                return reading.thread, await self._threads.items.read(reading, caller.policy)
