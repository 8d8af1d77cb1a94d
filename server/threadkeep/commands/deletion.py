"""Deletes a thread, at its user's request or when it expires, and erases its rows."""

import asyncio
import secrets
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from threadkeep import clock
from threadkeep.errors import Error, Reason, unknown_thread
from threadkeep.files.access import Access
from threadkeep.model import memory, transitions
from threadkeep.model.facts import ErasureDue, ThreadDeleted
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.model.thread import Thread
from threadkeep.model.tree import Tree
from threadkeep.runs.stop import Busy, Stopper
from threadkeep.search.indexer import Indexer
from threadkeep.store import formats
from threadkeep.store.instances import Instances
from threadkeep.store.queries import Queries
from threadkeep.store.records import Change
from threadkeep.store.thread_record import DamagedThread
from threadkeep.supervisor import Supervisor
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads, Unfinished

# A deletion erases this many runs itself, and leaves the rest to the background, in batches, so
# that a long thread holds up neither its caller nor the writes of others.
_ERASE_AT_ONCE, _ERASE_BATCH = 25, 200
_EXPIRY_SECONDS = 3600


class Deletion:
    def __init__(
        self, threads: Threads, stopper: Stopper, queries: Queries, access: Access, indexer: Indexer
    ) -> None:
        self._threads, self._stopper, self._indexer = threads, stopper, indexer
        self._queries, self._access = queries, access

    async def delete(
        self, key: ThreadKey, request_id: str, *, is_user_erased: bool = False
    ) -> Sequence[str]:
        """Remove all content, and return the ids under which the agent remembers the thread."""

        async def decide(reading: Reading) -> Change:
            thread = reading.thread
            if not thread.exists:
                raise unknown_thread(key.thread_id)
            if thread.live:
                raise Busy
            return _deletion(key, thread, [item.number for item in thread.queue.items], fact)

        done, fact = receipt("delete", request_id), ThreadDeleted(is_user_erased)
        try:
            thread = await self._stopper.stopping_first(
                key, lambda: self._threads.change(key, decide, done)
            )
        except DamagedThread, Unfinished:
            thread = await self._delete_unreadable(key, done, fact)
        return thread.former_memories

    async def erase(self, key: ThreadKey, due: ErasureDue) -> None:
        """One batch. Its commit makes the next one due."""

        async def decide(reading: Reading) -> Change | None:
            thread = reading.thread
            if not thread.unerased:
                return None
            await self._access.blobs(key, thread).erase_earlier_lives()
            await self._indexer.step([key.digests])
            first, (start, last) = thread.unerased[0], _newest(thread, _ERASE_BATCH)
            left = (first, start - 1) if start > first else None
            return Change(key, replace(thread, unerased=left), erases=(start, last))

        await self._threads.change(key, decide)

    async def expire_forever(
        self,
        instances: Instances,
        supervisor: Supervisor,
        retention: float,
        serves: Callable[[str], bool],
    ) -> None:
        """Delete each thread of our apps that nothing has changed for so many seconds."""

        async def decide(reading: Reading) -> Change | None:
            thread = reading.thread
            if not thread.exists or thread.is_busy or thread.changed_at >= deadline:
                return None
            items = [item.number for item in thread.queue.items]
            return _deletion(reading.key, thread, items, ThreadDeleted(is_user_erased=False))

        while True:
            deadline = clock.now() - round(retention * 1000)
            with supervisor.containing("expiry"):
                async for key in instances.unused_since(deadline):
                    if serves(key.app):
                        with supervisor.containing("expiry", key):
                            await self._threads.change(key, decide)
            await asyncio.sleep(min(retention / 4, _EXPIRY_SECONDS))

    async def _delete_unreadable(self, key: ThreadKey, done: str, fact: ThreadDeleted) -> Thread:
        """If its record is damaged, or does not yet say what it holds, it is known by its rows."""

        async def attempt() -> Thread:
            version, last_run, items = await self._queries.remains(key)
            stand_in = Thread(version=version, tree=Tree(max(last_run, 1)), has_files=True)
            try:
                if (await self._threads.read(key)).thread.exists:
                    raise Error(Reason.THREAD_CHANGED, "Its import has just ended. Try again.")
            except Unfinished as unfinished:
                stand_in = replace(unfinished.thread, version=version)
            except DamagedThread:
                pass
            change = _deletion(key, stand_in, items, fact)
            change.thread = transitions.with_receipts(change.thread, done)
            return await self._threads.commit(change)

        return await self._threads.retrying(key, attempt)


def _deletion(key: ThreadKey, thread: Thread, items: list[int], fact: ThreadDeleted) -> Change:
    remains = transitions.delete(thread, secrets.token_hex(8), memory.agent_thread_ids(thread))
    # The background still goes over them all: a run that died may have left files, unrecorded.
    erases = _newest(remains, _ERASE_AT_ONCE)
    return Change(key, remains, formats.dump({}), old_items=items, erases=erases, facts=[fact])


def _newest(thread: Thread, most: int) -> tuple[int, int]:
    """The first and last of the runs to erase next."""
    first, last = thread.unerased or (0, 0)
    return max(first, last - most + 1), last
