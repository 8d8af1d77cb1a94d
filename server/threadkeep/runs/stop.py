"""Stops a thread's live run, wherever it is, and holds its queue."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from threadkeep.errors import Error, Reason
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.model.thread import Thread
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.live import LiveRun
from threadkeep.runs.recovery import Recovery
from threadkeep.runs.registry import Registry
from threadkeep.store.database import Unavailable
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads

# Longer than it takes to find that an owner has died.
_STOP_SECONDS = 30
_STOP_ATTEMPTS = 5


class Busy(Exception):
    """Raised by a command that needs the thread's live run stopped first."""


class Stopper:
    def __init__(
        self, threads: Threads, registry: Registry, feeds: Feeds, recovery: Recovery
    ) -> None:
        self._threads, self._registry = threads, registry
        self._feeds, self._recovery = feeds, recovery

    async def stop(self, key: ThreadKey, run_id: str = "", request_id: str = "") -> str:
        """Stop the live run, or hold the due item, and return its id once that is stored."""
        done, live, halted = receipt("stop", request_id), self._registry.live.get(key), ""
        if live and _can_halt(live, run_id, done):
            if live.stop(done) and await _ending_stored(live):
                return live.run.id
            # Too late for the ending to hold the queue, or the run has been handed over.
            run_id = halted = live.run.id

        async def act(reading: Reading) -> tuple[Thread, str]:
            thread = reading.thread
            if done in thread.receipts:
                return thread, ""
            if not (target := _target(thread, run_id)):
                if halted:  # It has just ended, and left nothing to hold.
                    return thread, ""
                which = f"The run {run_id!r} is not live" if run_id else "No run is live"
                raise Error(Reason.NO_LIVE_RUN, f"{which}.")
            stopped = transitions.with_receipts(transitions.stop(thread), done)
            return await self._threads.commit(Change(key, stopped)), target

        thread, target = await self._threads.command(key, act)
        if thread.stopping:
            await self.await_stop(key, thread)
        return target or halted

    async def stopping_first[T](self, key: ThreadKey, command: Callable[[], Awaitable[T]]) -> T:
        """Run a command, and whenever it raises `Busy`, stop the thread and run it again."""
        for _ in range(_STOP_ATTEMPTS):
            with suppress(Busy):
                return await command()
            try:
                await self.stop(key)
            except Error as error:
                if error.reason is not Reason.NO_LIVE_RUN:
                    raise
        raise Error(Reason.THREAD_CHANGED, "New runs keep starting on the thread. Try again.")

    async def await_stop(self, key: ThreadKey, thread: Thread) -> None:
        """Wait for the ending of a thread's live run, which has been marked as stopping."""
        number = thread.live
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                while number and thread.live == number:
                    if await self._has_stopped(key, thread):
                        return
                    thread = (await self._threads.read(key)).thread
        except TimeoutError:
            raise Unavailable from None

    async def _has_stopped(self, key: ThreadKey, thread: Thread) -> bool:
        """False if the run has changed owners instead."""
        if live := self._registry.find(key, thread):
            live.stop()
            return await _ending_stored(live)
        if thread.owner == self._threads.instance:
            await self._recovery.recover(key, self._threads.instance)
        reading = await self._threads.read(key)
        if reading.thread.live != thread.live:
            return True
        async with self._feeds.follow(reading) as feed:
            return not feed or await feed.comes_to_end()


def _can_halt(live: LiveRun, run_id: str, done: str) -> bool:
    """Whether a stop needs no read first, and so halts the agent even in an outage."""
    thread, is_meant = live.thread, run_id in ("", live.run.id)
    return is_meant and live.is_running and not thread.queue.urgent and done not in thread.receipts


def _target(thread: Thread, run_id: str) -> str:
    """The run or item that a stop is for, if there is one.

    A stop for a run that has only just ended still holds the item which that made due.
    """
    names = [thread.queue.next_item.id] if thread.phase == "due" else []
    if thread.is_busy and thread.standing:
        names.append(thread.standing.run_id)
    return next((name for name in names if run_id in ("", name)), "")


async def _ending_stored(live: LiveRun) -> bool:
    """False if the run has changed owners instead."""
    await live.attempted.wait()
    if live.was_let_go:
        await live.over.wait()
        return False
    if not live.feed.ended.is_set():
        raise Unavailable
    return True
