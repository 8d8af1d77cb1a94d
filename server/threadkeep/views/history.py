"""Streams of a thread: a snapshot and the rest of its live run, or the same from a cursor."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, nullcontext, suppress

from threadkeep import clock
from threadkeep.agui import codec
from threadkeep.agui.events import run_started
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import Opening
from threadkeep.runs.feed import Feed, Moved, Tap
from threadkeep.runs.feeds import Feeds
from threadkeep.settings import Settings
from threadkeep.store.queries import RunColumn
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import damage_error
from threadkeep.threads.threads import Threads
from threadkeep.views.view import Frame, View
from threadkeep.views.viewer import Viewer, restate_ending

# A viewer who has missed more runs than this is better served by a snapshot.
_MOST_MISSED_RUNS = 16


class History:
    def __init__(self, threads: Threads, feeds: Feeds, settings: Settings) -> None:
        self._threads, self._feeds = threads, feeds
        self._flush_lag = 1 + settings.flush_interval

    async def snapshot(
        self, key: ThreadKey, view: View, cursor: Cursor | None = None
    ) -> AsyncGenerator[Frame]:
        reading = await self.read(key, view, cursor)
        is_silent, viewer = True, Viewer(view)
        told = self.across_moves(key, viewer, self.tell(reading, viewer, cursor), is_one_run=False)
        async with aclosing(told) as frames:
            async for frame in frames:
                is_silent = False
                yield frame
        if is_silent:  # The cursor was at the very end. Even so, a stream has an ending.
            standing = reading.thread.standing
            run_id = standing.run_id if standing else key.thread_id
            events = [
                run_started(key.thread_id, run_id),
                *restate_ending(key.thread_id, run_id, standing, view.policy),
            ]
            yield Frame([*map(codec.encode, events)], cursor)

    async def across_moves(
        self, key: ThreadKey, viewer: Viewer, frames: AsyncGenerator[Frame], *, is_one_run: bool
    ) -> AsyncGenerator[Frame]:
        """Go on from the viewer's place whenever the run changes owners, if that is exact."""
        moved: Moved | None = None
        while True:
            try:
                async with aclosing(frames):
                    async for frame in frames:
                        if moved and frame.is_fresh:  # Not every client can start over midway.
                            raise Error(moved.reason, moved.message)
                        yield frame
                return
            except Moved as error:
                if not (cursor := viewer.cursor):
                    raise
                moved = error
            reading = await self.read(key, viewer.view, cursor)
            if reading.thread.epoch != cursor.epoch:
                raise moved
            if is_one_run:
                frames = self.replay(reading, cursor.number, viewer, cursor)
            else:
                frames = self.tell(reading, viewer, cursor)

    async def read(self, key: ThreadKey, view: View, cursor: Cursor | None) -> Reading:
        """Read a thread, with as much as this view is likely to need, in one statement."""
        columns: tuple[RunColumn, ...] = ()
        asked = view.options
        if not cursor and not asked.before:
            columns = ("piece", "summary") if asked.lifecycle or asked.metadata else ("piece",)
        most = asked.limit // 2 + 2 if asked.limit else None
        return await self._threads.read(key, columns, most, best_effort=asked.best_effort)

    async def tell(
        self, reading: Reading, viewer: Viewer, cursor: Cursor | None
    ) -> AsyncGenerator[Frame]:
        """All that came after a cursor, or a snapshot if that cannot be told exactly."""
        thread, viewer.cursor = reading.thread, cursor
        async with self._feeds.follow(reading) as feed:
            taps = await self._taps_from(reading, feed, cursor, viewer.view) if cursor else None
            if taps is None:
                frames = viewer.snapshot(reading, feed, thread.head, thread.standing)
                async with aclosing(frames):
                    async for frame in frames:
                        yield frame
                return
            try:
                for tap in taps:
                    async with aclosing(viewer.follow(reading, tap)) as frames:
                        async for frame in frames:
                            yield frame
            finally:
                for tap in taps:
                    tap.close()

    async def replay(
        self, reading: Reading, number: int, viewer: Viewer, cursor: Cursor | None
    ) -> AsyncGenerator[Frame]:
        """A run that its caller asks for again: live or ended, on any branch."""
        thread, policy, held = reading.thread, viewer.view.policy, set(viewer.view.client.held)
        viewer.cursor = cursor
        async with self._feeds.follow(reading) if number == thread.live else nullcontext() as feed:
            if feed is None:
                feed = await _stored_feed(reading, number)
                feed.cut_off(damage_error(feed.run.damage or ""), clock.now())
            run = feed.run
            output = list(run.fold.message_stamps)[run.fold.inputs :]
            is_in_run = cursor and (cursor.epoch, cursor.number) == (thread.epoch, number)
            if (
                cursor
                and is_in_run
                and await self._can_resume(reading, feed, cursor.position, policy)
            ):
                frames = viewer.follow(reading, Tap(feed, cursor.position, policy))
            elif cursor or run.damage or not held.isdisjoint(output):
                # A client would append the text to what it has of it.
                frames = viewer.snapshot(reading, feed, number, reading.summary_of(run).standing)
            else:
                # Earlier messages that the client shows may have changed while it waited.
                is_stale = not held <= run.fold.by_id.keys()
                frames = viewer.from_start(reading, Tap(feed, 0, policy), is_stale=is_stale)
            async with aclosing(frames):
                async for frame in frames:
                    yield frame

    async def _taps_from(
        self, reading: Reading, live: Feed | None, cursor: Cursor, view: View
    ) -> list[Tap] | None:
        """A tap on each run that the cursor has not seen the end of."""
        thread = reading.thread
        if cursor.number and (cursor.epoch != thread.epoch or cursor.number not in reading.branch):
            return None
        numbers = reading.branch.between(cursor.number, thread.head)
        if len(numbers) > _MOST_MISSED_RUNS or (live and not view.options.follow):
            return None
        standing = thread.standing
        if (
            standing
            and not live
            and (cursor.number, cursor.position) == (thread.head, standing.end)
            and not standing.lost
        ):
            return []
        starts: list[tuple[Feed, int]] = []
        for number in numbers:
            position = cursor.position if number == cursor.number else 0
            feed = live if live and number == thread.live else await _stored_feed(reading, number)
            if not await self._can_resume(reading, feed, position, view.policy):
                return None
            starts.append((feed, position))
        return [Tap(feed, position, view.policy) for feed, position in starts]

    async def _can_resume(
        self, reading: Reading, feed: Feed, position: int, policy: Policy
    ) -> bool:
        run, resumable = feed.run, reading.thread.resumable
        if position and Opening.of(run.fold).rewritten:
            return False
        if position > run.log.end and not self._feeds.is_complete(reading):
            # The viewer may have been with the run's owner, and seen events not yet stored. If
            # that owner is dead, they come with the handover, or else the run ends.
            will_come = resumable and resumable.source != "unknown"
            with suppress(TimeoutError), closing(Tap(feed, run.log.end, policy)) as tap:
                async with asyncio.timeout(None if will_come else self._flush_lag):
                    while run.log.end < position and await tap.take() is not None:
                        pass
        is_lost = position > 0 and run.has_ended and reading.summary_of(run).standing.lost
        return run.is_exact and position <= run.log.end and not is_lost


async def _stored_feed(reading: Reading, number: int) -> Feed:
    state = await reading.state(reading.thread.tree.parent(number))
    return Feed(await reading.replay(number, state))
