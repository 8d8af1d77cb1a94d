"""A run that this instance owns, from its committed start to its committed ending."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from time import monotonic
from typing import Any

from threadkeep import clock, logs
from threadkeep.agents.retries import Attempts
from threadkeep.agents.tether import Tether
from threadkeep.agui import reopen
from threadkeep.agui.events import NOTE, Event, Message, run_error, run_finished
from threadkeep.agui.log import Entry
from threadkeep.errors import Error, Reason
from threadkeep.files.tracking import Tracker
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import LOST
from threadkeep.model.thread import Status, Thread
from threadkeep.runs.ending import Wait, end_run, restore_wait
from threadkeep.runs.feed import Feed, Moved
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
from threadkeep.tasks import Tasks
from threadkeep.threads.threads import Threads
from threadkeep.tracing import RunTrace

logger = logging.getLogger(__name__)

# How long an agent has to wind up once it is cancelled, before the next run may begin anyway.
_HALT_SECONDS = 2
# A source that is alive calls within this time of an adoption, and has the events that were lost.
_CALL_BACK_SECONDS = 2
LOST_RUN = run_error(Reason.INSTANCE_LOST.name, "The server that had this run was lost.")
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
        tether: Tether,
        settings: Settings,
        answered: Wait | None,
    ) -> None:
        """`answered` is set if the run does nothing but answer a wait."""
        self.key, self.run = opened.change.key, opened.run
        self.feed = Feed(self.run)
        # The latest version known here, which usually spares the ending a read.
        self.thread: Thread = opened.change.thread
        self.is_running = False
        self.trace = RunTrace({})
        self.owned_at = monotonic()
        # Set once its ending is stored.
        self.status: Status | None = None
        # Set when this instance is done with it, however that came about.
        self.over = asyncio.Event()
        # Set when the ending is stored, or the first attempt to store it has failed.
        self.attempted = asyncio.Event()
        self._threads, self._writer, self._settings = threads, writer, settings
        # The receipt of each request to stop, to be stored with the ending.
        self._stops: list[str] = []
        self._is_storing = False
        # What is stored in place of an ending that the database will never take.
        self._failure: Event | None = None
        self.tracker, self.tether, self._answered = tracker, tether, answered
        self._was_adopted = False
        self._errands = Tasks()
        self.attempts = Attempts(settings.agent_retry)
        # No part refers back to this object, so a run's memory is freed as soon as it ends.
        self.listener = Listener(
            self.feed, opened.past, settings, has_private_input=opened.resumable.has_private_input
        )
        # Leaves the run to its next owner, and sends its viewers away with an error.
        self.let_go = partial(_let_go, self.feed, self.listener, tether)
        # For when another instance has ended the run, or taken it.
        self.give_up = partial(_give_up, self.feed, self.listener, tether)
        overflow = partial(_overflow, self.key, self.feed, self.listener)
        oversized = partial(_oversized, self.listener)
        self._buffer = Buffer(
            self.key, self.run.number, self.run.log, self.give_up, overflow, oversized
        )
        self._buffer.handovers = self.thread.handovers

    @property
    def handovers(self) -> int:
        return self._buffer.handovers

    @property
    def has_stored_output(self) -> bool:
        return self._buffer.has_flushed and not self._buffer.rows

    @property
    def is_orphan(self) -> bool:
        """Whether it was adopted, and has no source."""
        return self._was_adopted and not self.tether.is_held

    @property
    def was_stopped(self) -> bool:
        return bool(self._stops)

    @property
    def was_let_go(self) -> bool:
        return self.tether.parting is None

    def is_owned_in(self, thread: Thread) -> bool:
        return (thread.live, thread.handovers) == (self.run.number, self.handovers)

    def await_ownership(self, *, is_orphan: bool) -> None:
        """Store nothing, as the run is still another's."""
        self._was_adopted, self._buffer.closed = is_orphan, True

    def take_ownership(self, thread: Thread) -> None:
        """This version of the thread has made the run ours, and has stored all of its log."""
        self.thread, self.owned_at, self._buffer.handovers = thread, monotonic(), thread.handovers
        self._buffer.start_here()
        self.listener.count_from(self.run.fold.started_at)
        self.alongside(self.tracker.catch_up(), "workspace")
        if thread.stopping:
            self.stop()

    def discard(self, listening: asyncio.Task[None]) -> None:
        """It never became ours."""
        self.let_go(Moved())
        listening.cancel()

    def alongside(self, work: Coroutine[Any, Any, None], name: str) -> None:
        """Start work that is of no use once the run has an ending."""
        self._errands.spawn(work, name)

    def stop(self, receipt: str = "") -> bool:
        """Whether the ending is sure to say so. It is not once its commit has been put together."""
        self._stops.append(receipt)
        self.tether.parting = self.tether.parting and "stop"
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
            await self._errands.finish()
            if self.is_orphan and not self.was_let_go:
                ending = await self._as_orphan(ending)
            if not self.was_let_go:
                await self.tracker.end()
                time = clock.now()
                self._close_streams(ending, time)
                await self._store(ending, time)
            self._writer.spool.discard(self.key, self.run.number)
        finally:
            self.tracker.close()
            self._writer.close_buffer(self._buffer)
            if self.tether.can_resume and not self.run.has_ended:
                self.let_go(Moved())
            if not self.was_let_go:
                unstored = run_error(Reason.INTERNAL.name, "The run's ending was not stored.")
                self.feed.cut_off(unstored, 0)
            self.tether.release(is_stored=self.status is not None)
            self.trace.close()
            self.attempted.set()
            self.over.set()

    async def _as_orphan(self, ending: Event) -> Event:
        if ending["type"] == "RUN_ERROR":
            return LOST_RUN
        with suppress(TimeoutError, Error):
            async with asyncio.timeout(self.owned_at + _CALL_BACK_SECONDS - monotonic()):
                await self.feed.comes_to_end()
        return ending | {NOTE: LOST}

    def _close_streams(self, ending: Event, time: int) -> None:
        closers = reopen.cut_short(self.run.fold) if ending["type"] == "RUN_FINISHED" else []
        for closer in closers:
            if self.tether.can_resume:  # A next owner may yet put other events in their place.
                self.feed.add_unseen(closer, time)
            else:
                self.feed.add(closer, time)

    async def _store(self, ending: Event, time: int) -> None:
        """Commit the ending, however long that takes, and only then tell the viewers."""
        is_current = True
        for delay in chain(RETRY_DELAYS, repeat(RETRY_DELAYS[-1])):
            if self.was_let_go:
                return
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
        if not self.is_owned_in(self.thread):
            raise Stale
        self._is_storing = True
        thread = transitions.with_receipts(self.thread, *self._stops)
        try:
            status = await self._commit_whole(Change(self.key, thread), ending, time)
        except Unstorable as cause:
            self._failure = failure = failure_for(cause)
            await salvage(self._threads, self.key, thread, self.run, failure, time, self.tracker)
            self._tell_failure(failure, time)
        else:
            self._tell_ending(ending, time, status)

    async def _commit_whole(self, change: Change, ending: Event, time: int) -> Status:
        status = await end_run(
            change,
            self.run,
            ending,
            time,
            self.tracker,
            was_stopped=bool(self._stops),
            queue_delay=self._settings.queue_delay,
        )
        if self._answered and not self.attempts.may_have_begun:
            restore_wait(change, self.run, self._answered)
        self._writer.close_buffer(self._buffer)
        if not self._buffer.has_flushed:
            change.compacts = None  # There is nothing to replace, which spares a statement.
        await self._threads.commit(change)
        return status

    def _tell_ending(self, ending: Event, time: int, status: Status) -> None:
        self.status = status
        self.feed.add(ending, time)

    def _tell_failure(self, failure: Event, time: int) -> None:
        self.status = "failed"
        self.feed.cut_off(failure, time)

    async def _has_ended(self, ending: Event, time: int) -> bool:
        """Read the thread again. If the run is over, tell the viewers how."""
        reading = await self._threads.read(self.key)
        self.thread, number = reading.thread, self.run.number
        if self.is_owned_in(self.thread):
            return False
        has_ended = number in self.thread.tree and number != self.thread.live
        stored = await reading.summaries([number]) if has_ended else []
        if stored and (stored[0].ending, stored[0].ended_at) == (ending, time):
            # An earlier attempt did commit, but its reply was lost.
            self._tell_ending(ending, time, stored[0].standing.status)
        elif stored and self._failure and stored[0].ending == self._failure:
            self._tell_failure(self._failure, time)
        elif self.tether.can_resume or self.thread.live == number:
            self.let_go(Moved())
        else:
            self.feed.cut_off(_REPLACED, time)
        return True

    async def _recall_all(self) -> list[Message]:
        reading = await self._threads.read(self.key, ("piece",))
        return await whole_history(reading, self.thread.tree.parent(self.run.number))


def _let_go(feed: Feed, listener: Listener, tether: Tether, error: Error) -> None:
    if tether.parting and not feed.run.has_ended:
        tether.parting = None
        listener.end(_REPLACED)
        feed.dismiss(error)


def _give_up(feed: Feed, listener: Listener, tether: Tether) -> None:
    if tether.can_resume:
        _let_go(feed, listener, tether, Moved())
    else:
        listener.end(_REPLACED)


def _oversized(listener: Listener, cause: Error) -> None:
    listener.fail(cause.reason, f"An event could not be stored. {cause.message}")


def _overflow(key: ThreadKey, feed: Feed, listener: Listener, cause: SpoolFull) -> None:
    """Fail the run. Its ending has to wait for the database, but its viewers are told now."""
    if not listener.ending.done():
        message = f"The database is unavailable, and the spool takes no more: {cause}."
        logger.error("%s", message, extra=logs.about(key, feed.run.id))
        listener.fail(Reason.SPOOL_FULL, message)
        feed.dismiss(Error(Reason.SPOOL_FULL, message))
