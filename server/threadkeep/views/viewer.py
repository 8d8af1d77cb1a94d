"""One viewer's stream: a snapshot or a place to resume from, then a run's events as they come."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing, closing
from functools import cache, partial
from uuid import uuid4

from msgspec.structs import replace

from threadkeep.agui import codec, patch, reopen, transcript
from threadkeep.agui.events import (
    NOTE,
    Event,
    omit,
    run_finished,
    run_started,
    state_snapshot,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.legacy import Downgrade
from threadkeep.agui.transcript import Piece
from threadkeep.auth.policy import Policy, Screen
from threadkeep.limits import MIB
from threadkeep.model.cursor import Cursor
from threadkeep.model.run import Run
from threadkeep.model.summary import Opening, Summary
from threadkeep.model.thread import Standing
from threadkeep.runs.feed import Delivery, Feed, Tap
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import damage_error
from threadkeep.views import snapshot
from threadkeep.views.page import Page, find_page, run_before
from threadkeep.views.parts import Live, Parts
from threadkeep.views.view import Frame, SendFrame, View

logger = logging.getLogger(__name__)

_FRAME_BYTES = MIB
# Where fragments can carry it, a snapshot within a run is one event up to this size.
_WHOLE_BYTES = 9 * MIB

# A long history's events come a group at a time, each with whether it is the last.
_Groups = AsyncGenerator[tuple[list[bytes], bool]]
_Output = list[bytes | _Groups]


class Viewer:
    def __init__(self, view: View) -> None:
        self.view = view
        self.cursor: Cursor | None = None
        self._held = view.client.held
        self._page: Page | None = None
        self._tap: Tap | None = None
        self._is_woken = False
        self._downgrade = Downgrade(cache(_warn_of_loss)) if view.client.is_legacy else None

    def wake(self) -> None:
        """Make `follow` yield, if only an empty frame: now, or as soon as it has begun."""
        self._is_woken = True
        if self._tap:
            self._tap.wake()

    async def snapshot(
        self, reading: Reading, feed: Feed | None, head: int, standing: Standing | None
    ) -> AsyncGenerator[Frame]:
        """The branch up to `head`, and then the rest of that run if `feed` is given for it."""
        asked, client, policy = self.view.options, self.view.client, self.view.policy
        thread, thread_id = reading.thread, reading.key.thread_id
        run = feed.run if feed else None
        tip = thread.tree.parent(head) if run else head
        page = await self._find_page(reading, run, tip)
        state = None if run else await reading.state(tip)

        # Nothing is awaited from here to the tap, so the feed's events begin where this ends.
        is_shown = run is not None and not asked.before
        is_followed = run is not None and is_shown and asked.follow and not run.has_ended
        run_id = (standing and standing.run_id) if is_shown and asked.follow else client.run_id
        run_id = run_id or (standing.run_id if standing else str(uuid4()))
        live = None
        if run:
            piece = Piece.of(run.fold, reopen.messages_to_join(run.fold) if is_followed else None)
            live = Live(piece, self._summary(reading, run), is_shown)
            state = run.fold.state
            if is_shown and run.has_ended:
                standing = reading.summary_of(run).standing
        state = policy.state(state)
        stated = [self._encode(state_snapshot(state))] if state != {} or client.state else []

        cursor = None
        if run and is_followed:
            tail = self._visible(run, reopen.openers(run.fold))
        elif run and run.damage and not asked.best_effort:
            tail = [damage_error(run.damage)]
        else:
            if run and is_shown and asked.follow and standing and standing.status == "failed":
                tail = self._visible(run, [run.fold.ending] if run.fold.ending else [])
            else:
                tail = restate_ending(thread_id, run_id, standing, policy)
            if not (asked.before or (standing and standing.status == "live")):
                cursor = Cursor(thread.epoch, head, standing.end if standing else 0)
        encoded = [*map(codec.encode if is_followed else self._encode, tail)]

        self.cursor = None
        with ExitStack() as stack:
            tap = None
            if feed and is_followed:
                tap = stack.enter_context(closing(Tap(feed, feed.run.log.end, policy)))
            parts = self._parts(reading, page, live)
            events, is_fresh = [codec.encode(run_started(thread_id, run_id))], True
            async with aclosing(self._restate(parts, thread_id, run_id)) as groups:
                async for group, is_last in groups:
                    events += group
                    if not is_last:
                        yield Frame(events, is_fresh=is_fresh)
                        events, is_fresh = [], False
            if parts.damage:
                encoded, cursor, tap = [self._encode(damage_error(parts.damage))], None, None
            events += stated + encoded
            if tap is None:
                self.cursor = cursor
                yield Frame(events, cursor, is_fresh, is_last=True)
                return
            self._page = page
            yield self._frame(reading, tap.feed.run, events, tap.position, is_fresh=is_fresh)
            del events, group, parts, live
            async with aclosing(self.follow(reading, tap)) as frames:
                async for frame in frames:
                    yield frame

    def from_start(
        self, reading: Reading, tap: Tap, *, is_stale: bool = False
    ) -> AsyncGenerator[Frame]:
        """A run from its first event, for the caller who asked for it."""
        return self.follow(reading, tap, partial(self._opening, reading, tap.feed.run, is_stale))

    def _opening(self, reading: Reading, run: Run, is_stale: bool) -> _Output:
        first = _as_opened(run)
        events: _Output = [*map(self._encode, self._visible(run, [first.opening]))]
        if is_stale or self.view.client.has_inline:
            events.append(self._complete(reading, run, {}, Piece.of(first), 1))
        held, state = self.view.client.state, self.view.policy.state(first.state)
        if patch.diff({} if held is None else held, state) or (
            self.view.client.has_inline and held
        ):
            events.append(codec.encode(state_snapshot(state)))
        return events

    async def follow(
        self,
        reading: Reading,
        tap: Tap,
        opening: Callable[[], _Output] | None = None,
    ) -> AsyncGenerator[Frame]:
        """The events after a tap's position. `opening` gives those for the run's first event."""
        run, self._tap = tap.feed.run, tap
        screen = Screen(self.view.policy, run, tap.position)
        if send := self.view.transport.send_now:
            tap.outlet = partial(self._offer, send, reading, run)
        with closing(tap):
            while (deliveries := [] if self._is_woken else await tap.take()) is not None:
                self._is_woken = False
                events: list[bytes] = []
                size, position = 0, tap.position
                for event, end in deliveries:
                    if isinstance(event, bytes):
                        added = [event]
                    else:
                        if opening and event["type"] == "RUN_STARTED":
                            output = opening()
                        else:
                            output = self._adapt(reading, run, screen, event, end)
                        async with aclosing(_in_groups(output)) as groups:
                            async for added, is_last in groups:
                                if not is_last:
                                    self.cursor = None
                                    yield Frame(events + added)
                                    events, size = [], 0
                    more = sum(map(len, added))
                    if events and size + more > _FRAME_BYTES:
                        yield self._frame(reading, run, events, position)
                        events, size = [], 0
                    events += added
                    size, position = size + more, end
                is_over = run.fold.ending is not None and position == run.log.end
                yield self._frame(reading, run, events, position, is_last=bool(opening) and is_over)
        self._page = self._tap = None

    def _offer(self, send: SendFrame, reading: Reading, run: Run, ready: list[Delivery]) -> bool:
        events = []
        for event, _ in ready:
            if type(event) is not bytes:
                return False
            events.append(event)
        return send(self._frame(reading, run, events, ready[-1][1]))

    def _frame(
        self,
        reading: Reading,
        run: Run,
        events: list[bytes],
        position: int,
        *,
        is_fresh: bool = False,
        is_last: bool = False,
    ) -> Frame:
        self.cursor = Cursor(reading.thread.epoch, run.number, position) if run.is_exact else None
        return Frame(events, self.cursor, is_fresh, is_last=is_last)

    def _visible(self, run: Run, events: list[Event]) -> list[Event]:
        screen = Screen(self.view.policy, run, run.log.end)
        return [shown for event in events if (shown := screen.show(event))]

    def _adapt(self, reading: Reading, run: Run, screen: Screen, event: Event, end: int) -> _Output:
        if event["type"] == "MESSAGES_SNAPSHOT":
            note, messages = event[NOTE], event["messages"]
            own = Piece(inputs=run.fold.inputs, edits=note["edits"], late=note["late"])
            own.instructions = Opening.of(run.fold).instructions
            own.body = transcript.body_of(messages)
            extras = screen.show(omit(event, "messages")) or {}
            return [self._complete(reading, run, extras, own, end)]
        events = [shown] if (shown := screen.show(event, end)) else []
        if event["type"] == "RUN_STARTED":
            opening = Opening.of(run.fold)
            if changes := screen.delta(list(opening.state), end):
                events.append({"type": "STATE_DELTA", "delta": changes})
            if opening.instructions is not None and self.view.policy.is_trusted:
                restated = self._complete(reading, run, {}, Piece.of(_as_opened(run)), end)
                return [*map(self._encode, events), restated]
        return [*map(self._encode, events)]

    def _encode(self, event: Event) -> bytes:
        return codec.encode(self._downgrade.event(event) if self._downgrade else event)

    async def _complete(
        self, reading: Reading, run: Run, extras: Event, own: Piece, end: int
    ) -> _Groups:
        """A snapshot in the middle of a run: the earlier messages, and then the run's own."""
        if self._page is None:
            tip = reading.thread.tree.parent(run.number)
            self._page = await self._find_page(reading, run, tip)
        summary, transport = self._summary(reading, run), self.view.transport
        summary = summary and replace(summary, ending=None)
        most = _WHOLE_BYTES if transport.has_fragments else transport.event_bytes
        async with aclosing(
            self._parts(reading, self._page, Live(own, summary)).each(most)
        ) as all_:
            part, is_whole = await anext(all_)
        if is_whole:
            yield [*self._reset(part, is_whole=True), snapshot.first_event(part, extras)], True
            return
        del part
        # The dividers between the parts end the run, so all that is open is closed around them.
        fold = Fold(run.state_before)
        for entry in run.log.since(0):
            if entry.end <= end:
                fold.apply(entry.event)
        live = Live(Piece.of(fold, reopen.messages_to_join(fold)), summary)
        closers, openers = (self._visible(run, f(fold)) for f in (reopen.closers, reopen.openers))
        yield [*map(codec.encode, closers), *snapshot.RESET], False
        self._held = ()
        parts = self._parts(reading, self._page, live)
        async with aclosing(self._restate(parts, reading.key.thread_id, run.id, extras)) as groups:
            async for group, is_last in groups:
                yield [*group, *map(codec.encode, openers if is_last else ())], is_last

    async def _find_page(self, reading: Reading, run: Run | None, tip: int) -> Page:
        asked = self.view.options
        live = Piece.of(run.fold) if run and (asked.limit or asked.before) else None
        if asked.before:
            is_live = run is not None and asked.before in run.fold.message_stamps
            tip, live = await run_before(reading, asked.before, live, is_live), None
        return await find_page(reading, tip, asked.limit, live, is_older=bool(asked.before))

    def _summary(self, reading: Reading, run: Run) -> Summary | None:
        asked = self.view.options
        return reading.summary_of(run) if asked.lifecycle or asked.metadata else None

    def _parts(self, reading: Reading, page: Page, live: Live | None) -> Parts:
        adapt = self._downgrade.body if self._downgrade else None
        return Parts(reading, page, live, self.view, adapt)

    async def _restate(
        self, parts: Parts, thread_id: str, run_id: str, extras: Event | None = None
    ) -> _Groups:
        """`extras` take the place of those that the parts come with."""
        is_first = True
        async with aclosing(parts.each(self.view.transport.event_bytes)) as each:
            async for part, is_last in each:
                if is_first:
                    events = self._reset(part, is_whole=is_last)
                    events += [
                        snapshot.first_event(part, parts.extras if extras is None else extras)
                    ]
                else:
                    events = snapshot.further_events(part, thread_id, run_id)
                is_first = False
                yield events, is_last

    def _reset(self, part: bytes, *, is_whole: bool) -> list[bytes]:
        """What a client needs before a snapshot that begins with this part."""
        held, self._held = self._held, ()
        # What a client holds has no lifecycle messages between it, and they would go last.
        is_mixed_up = bool(held) and (self.view.options.lifecycle or not is_whole)
        reset = not self.view.client.is_legacy and (
            is_mixed_up or snapshot.needs_reset(held, [part])
        )
        reset |= self.view.client.must_reset and bool(held)
        return [*snapshot.RESET] if reset else []


async def _in_groups(output: _Output) -> _Groups:
    events: list[bytes] = []
    for each in output:
        if isinstance(each, bytes):
            events.append(each)
            continue
        async with aclosing(each):
            async for group, is_last in each:
                events += group
                if not is_last:
                    yield events, False
                    events = []
    yield events, True


def _warn_of_loss(what: str) -> None:
    logger.warning("left out %s, for a client that declares no protocolVersion", what)


def _as_opened(run: Run) -> Fold:
    fold = Fold(run.state_before)
    fold.apply(run.fold.opening)
    return fold


def restate_ending(
    thread_id: str, run_id: str, standing: Standing | None, policy: Policy
) -> list[Event]:
    """End a stream of history. It says what the thread waits for, but no past stop or failure."""
    if standing is None or standing.status != "waiting":
        return [run_finished(thread_id, run_id)]
    events = [*standing.questions, run_finished(thread_id, run_id, standing.outcome)]
    return [shown for event in events if (shown := policy.event(event))]
