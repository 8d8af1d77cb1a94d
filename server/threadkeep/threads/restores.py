"""Sees that each restore of files which was planned is finished."""

from msgspec.structs import replace

from threadkeep.errors import Error
from threadkeep.files import moves
from threadkeep.files.access import Access
from threadkeep.store.records import Change, Thread, ThreadKey
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Restores:
    def __init__(self, threads: Threads, access: Access) -> None:
        self.access = access
        self._threads = threads
        self._scheduled: set[ThreadKey] = set()
        threads.on_commit.append(self._schedule)

    async def finish(self, key: ThreadKey, thread: Thread) -> None:
        async def decide(reading: Reading) -> Change | None:
            if reading.thread.restoring is None:
                return None
            await moves.finish(self.access, key, reading.thread)
            return Change(key, replace(reading.thread, restoring=None))

        if thread.restoring is not None:
            await self._threads.change(key, decide)

    def _schedule(self, change: Change) -> None:
        """For a restore that was taken over, or whose caller has gone."""
        key, thread = change.key, change.thread
        is_ours = thread.owner == self._threads.instance
        if thread.restoring is not None and is_ours and key not in self._scheduled:
            self._scheduled.add(key)
            self._threads.tasks.spawn(self._finish_unasked(key, thread), "restore")

    async def _finish_unasked(self, key: ThreadKey, thread: Thread) -> None:
        try:
            await self.finish(key, thread)
        except Error:
            self._threads.doubt()  # The check of our own threads takes it up again.
        finally:
            self._scheduled.discard(key)
