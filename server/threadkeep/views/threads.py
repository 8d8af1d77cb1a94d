"""A user's threads, one thread, and its queue."""

from collections.abc import Sequence
from contextlib import suppress

from threadkeep.auth.caller import Caller
from threadkeep.errors import unknown_thread
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store.paging import Position, position_in, token_for
from threadkeep.store.queries import ListedThread, Queries
from threadkeep.store.writer import Stale
from threadkeep.threads.items import Queued
from threadkeep.threads.threads import Threads
from threadkeep.views.selection import Selection
from threadkeep.views.thread_pages import fill_page


class ThreadReader:
    def __init__(self, threads: Threads, queries: Queries) -> None:
        self._threads, self._queries = threads, queries

    async def page(
        self, caller: Caller, selection: Selection, size: int, token: str
    ) -> tuple[list[ListedThread], str]:
        """The thread that was last active first, and the token for the next page."""

        async def read(most: int, before: Position | None) -> list[ListedThread]:
            return await self._queries.threads(caller.user_key, most, before, selection.needle)

        async def sift(rows: Sequence[ListedThread]) -> list[ListedThread | None]:
            return [row if selection.has(row.thread) else None for row in rows]

        before = position_in(token, int, bytes)
        page, last = await fill_page(read, sift, lambda row: (row, row.position), size, before)
        return page, token_for(last)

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
