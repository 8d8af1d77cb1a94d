"""Makes a workspace's files follow a thread's head.

A workspace may be slow, or hang. So it is never called while the thread's lock is held.
"""

import asyncio

from msgspec.structs import replace

from threadkeep.files import moves
from threadkeep.files.access import Access
from threadkeep.files.ledger import FileChange
from threadkeep.model.facts import RestoreDue
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store.records import Change
from threadkeep.store.writer import Stale
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Restores:
    def __init__(self, threads: Threads, access: Access) -> None:
        self._threads, self._access = threads, access
        self._attempts: dict[tuple[ThreadKey, int], asyncio.Task[None]] = {}

    async def plan(
        self, reading: Reading, head: int, change: Change | None, *, force: bool
    ) -> list[FileChange]:
        """Within a command: what moving the head does to the files. A `change` gets the plan."""
        key, thread = reading.key, reading.thread
        if not thread.has_files:
            return []
        async with self._threads.unlocked(reading):
            if change and thread.restoring is not None:
                await self.finish(key, thread)
                raise Stale
            return await moves.plan(self._access, key, thread, head, force=force, change=change)

    async def finish(self, key: ThreadKey, thread: Thread) -> None:
        """Carry out the thread's plan, if it has one."""
        if thread.restoring is not None:
            await self.restore(key, RestoreDue(thread.restoring))

    async def restore(self, key: ThreadKey, due: RestoreDue) -> None:
        """All who ask meanwhile share one attempt, which outlives them."""
        name = key, due.number
        if (attempt := self._attempts.get(name)) is None:
            attempt = self._attempts[name] = self._threads.tasks.start(self._try(*name), "restore")
            attempt.add_done_callback(lambda _: self._attempts.pop(name))
        await asyncio.wait([attempt])
        attempt.result()

    async def _try(self, key: ThreadKey, number: int) -> None:
        async def decide(reading: Reading) -> Change | None:
            is_pending = reading.thread.restoring == number
            return Change(key, replace(reading.thread, restoring=None)) if is_pending else None

        thread = (await self._threads.read(key)).thread
        if thread.restoring == number:
            await moves.finish(self._access, key, thread)
            await self._threads.change(key, decide)
