"""A run that this instance owns, from its committed start to its committed ending."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from itertools import chain, repeat

from threadkeep import clock, logs
from threadkeep.agents.retries import Attempts
from threadkeep.agui import reopen
from threadkeep.agui.events import Event, Message, run_error, run_finished
from threadkeep.agui.log import Entry
from threadkeep.errors import Error, Reason
from threadkeep.files.tracking import Tracker
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.runs.ending import end_run, restore_wait
from threadkeep.runs.feed import Feed
from threadkeep.runs.listener import Connect, Listener
from threadkeep.runs.opening import Opened
from threadkeep.runs.past import whole_history
from threadkeep.runs.salvage import failure_for, salvage
from threadkeep.settings import Settings
from threadkeep.store.buffer import Buffer
from threadkeep.store.database import Unavailable, Unstorable
from threadkeep.store.records import Change
from threadkeep.store.spool import SpoolFull
from threadkeep.store.writer import RETRY_DELAYS, Stale, Writer
from threadkeep.threads.threads import Threads

logger = logging.getLogger(__name__)

# How long an agent has to wind up once it is cancelled, before the next run may begin anyway.
_HALT_SECONDS = 2
_REPLACED = run_error(
    Reason.INSTANCE_LOST.name, "This instance lost touch, and another ended the run."
)


class LiveRun:
    def __init__(
        self,
        opened: Opened,
        threads: Threads,
        writer: Writer,
        tracker: Tracker,
        settings: Settings,
        answered: Thread | None,
    ) -> None:
        """`answered` is the thread as it waited, if the run does nothing but answer that."""
        self.key, self.run = opened.change.key, opened.run
        self.feed = Feed(self.run)
        # The latest version known here, which usually spares the ending a read.
        self.thread: Thread = opened.change.thread
        self.is_running = False
        # Set when the ending is stored, or the first attempt to store it has failed.
        self.attempted = asyncio.Event()
        self._threads, self._writer, self._settings = threads, writer, settings
        # The receipt of each request to stop, to be stored with the ending.
        self._stops: list[str] = []
        self._is_storing = False
        # What is stored in place of an ending that the database will never take.
        self._failure: Event | None = None
        self._tracker, self._answered = tracker, answered
        self.attempts = Attempts(settings.agent_retry)
        # No part refers back to this object, so a run's memory is freed as soon as it ends.
        self.listener = Listener(
            self.feed, opened.past, settings, has_private_input=opened.has_private_input
        )
        # Halts the agent, as another instance has ended the run.
        self.give_up = partial(self.listener.end, _REPLACED)
        overflow = partial(_overflow, self.key, self.feed, self.listener)
        oversized = partial(_oversized, self.listener)
        self._buffer = Buffer(
            self.key, self.run.number, self.run.log, self.give_up, overflow, oversized
        )

    def stop(self, receipt: str = "") -> bool:
        """Whether the ending is sure to say so. It is not once its commit has been put together."""
        self._stops.append(receipt)
        self.listener.end(run_finished(self.key.thread_id, self.run.id, {"type": "cancelled"}))
        return not self._is_storing

    def listen(self, connect: Connect) -> asyncio.Task[None]:
        logs.bind(self.key, self.run.id)
        listen = self.listener.listen(
            connect, self._recall_all, partial(self._writer.touch, self._buffer)
        )
        return self._threads.tasks.spawn(listen, f"agent {self.run.id}")

    async def finish(self, listening: asyncio.Task[None]) -> None:
        """Wait for the ending, and store it."""
        try:
            ending = await self.listener.ending
            if not listening.done():
                self._writer.touch(self._buffer)
                listening.cancel()
                await asyncio.wait([listening], timeout=_HALT_SECONDS)
            await self._tracker.end()
            time = clock.now()
            if ending["type"] == "RUN_FINISHED":
                for closer in reopen.cut_short(self.run.fold):
                    self.feed.add(closer, time)
            await self._store(ending, time)
            self._writer.spool.discard(self.key, self.run.number)
        finally:
            self._tracker.close()
            self._writer.close_buffer(self._buffer)
            self.feed.cut_off(
                run_error(Reason.INTERNAL.name, "The run's ending was not stored."), 0
            )
            self.attempted.set()

    async def _store(self, ending: Event, time: int) -> None:
        """Commit the ending, however long that takes, and only then tell the viewers."""
        is_current = True
        for delay in chain(RETRY_DELAYS, repeat(RETRY_DELAYS[-1])):
            try:
                async with self._threads.lock(self.key):
                    while True:
                        if not is_current and await self._has_ended(ending, time):
                            return
                        is_current = False
                        with suppress(Stale):
                            await self._commit(ending, time)
                            return
            except Unavailable:
                if not self.attempted.is_set() and ending is not _REPLACED:
                    self._buffer.spool(self._writer.spool, Entry(self.run.log.end, time, ending))
                self.attempted.set()
                await asyncio.sleep(delay)

    async def _commit(self, ending: Event, time: int) -> None:
        if self.thread.live != self.run.number:
            raise Stale
        self._is_storing = True
        thread = transitions.with_receipts(self.thread, *self._stops)
        try:
            await self._commit_whole(Change(self.key, thread), ending, time)
        except Unstorable as cause:
            self._failure = failure = failure_for(cause)
            await salvage(self._threads, self.key, thread, self.run, failure, time, self._tracker)
            self.feed.cut_off(failure, time)
        else:
            self.feed.add(ending, time)

    async def _commit_whole(self, change: Change, ending: Event, time: int) -> None:
        await end_run(
            change,
            self.run,
            ending,
            time,
            self._tracker,
            was_stopped=bool(self._stops),
            queue_delay=self._settings.queue_delay,
        )
        if self._answered and not self.attempts.may_have_begun:
            restore_wait(change, self.run, self._answered)
        self._writer.close_buffer(self._buffer)
        if not self._buffer.has_flushed:
            change.compacts = None  # There is nothing to replace, which spares a statement.
        await self._threads.commit(change)

    async def _has_ended(self, ending: Event, time: int) -> bool:
        """Read the thread again. If the run is over, tell the viewers how."""
        reading = await self._threads.read(self.key)
        self.thread, number = reading.thread, self.run.number
        if self.thread.live == number:
            return False
        stored = await reading.summaries([number]) if number in self.thread.tree else []
        if stored and (stored[0].ending, stored[0].ended_at) == (ending, time):
            self.feed.add(ending, time)  # An earlier attempt did commit, but its reply was lost.
        elif stored and self._failure and stored[0].ending == self._failure:
            self.feed.cut_off(self._failure, time)
        else:
            self.feed.cut_off(_REPLACED, time)
        return True

    async def _recall_all(self) -> list[Message]:
        reading = await self._threads.read(self.key, ("piece",))
        return await whole_history(reading, self.thread.tree.parent(self.run.number))


def _oversized(listener: Listener, cause: Error) -> None:
    listener.fail(cause.reason, f"An event could not be stored. {cause.message}")


def _overflow(key: ThreadKey, feed: Feed, listener: Listener, cause: SpoolFull) -> None:
    """Fail the run. Its ending has to wait for the database, but its viewers are told now."""
    if not listener.ending.done():
        message = f"The database is unavailable, and the spool takes no more: {cause}."
        logger.error("%s", message, extra=logs.about(key, feed.run.id))
        listener.fail(Reason.SPOOL_FULL, message)
        feed.dismiss(Error(Reason.SPOOL_FULL, message))
