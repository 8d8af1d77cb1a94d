"""One viewer's stream: a snapshot or a place to resume from, then a run's events as they come."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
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
from threadkeep.model.summary import Opening
from threadkeep.model.thread import Standing
from threadkeep.runs.feed import Delivery, Feed, Tap
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import damage_error
from threadkeep.views import snapshot
from threadkeep.views.page import Page, load_page, metadata_of, run_before, with_lifecycle
from threadkeep.views.view import Frame, SendFrame, View

logger = logging.getLogger(__name__)

_FRAME_BYTES = MIB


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
        page = await self._load_page(reading, run, tip)
        state = None if run else await reading.state(tip)

        # Nothing is awaited from here to the tap, so the feed's events begin where this ends.
        is_shown = run is not None and not asked.before and not page.damage
        is_followed = run is not None and is_shown and asked.follow and not run.has_ended
        run_id = (standing and standing.run_id) if is_shown and asked.follow else client.run_id
        run_id = run_id or (standing.run_id if standing else str(uuid4()))
        live = None
        if run:
            live = Piece.of(run.fold, reopen.messages_to_join(run.fold) if is_followed else None)
            state = run.fold.state
        parts, extras = self._parts(reading, page, run, live, is_shown=is_shown)
        events = [codec.encode(run_started(thread_id, run_id))]
        events += self._restate(parts, extras, thread_id, run_id)
        state = policy.state(state)
        tail = [state_snapshot(state)] if state != {} or client.state else []

        self.cursor = None
        if feed and run and is_followed:
            self._page = page
            with closing(Tap(feed, run.log.end, policy)) as tap:
                events += map(codec.encode, tail + self._visible(run, reopen.openers(run.fold)))
                yield self._frame(reading, run, events, tap.position, is_fresh=True)
                async with aclosing(self.follow(reading, tap)) as frames:
                    async for frame in frames:
                        yield frame
            return

        if run and is_shown and run.has_ended:
            standing = reading.summary_of(run).standing
        damage = page.damage or (run and not asked.best_effort and run.damage)
        if damage:
            tail.append(damage_error(damage))
        elif run and is_shown and asked.follow and standing and standing.status == "failed":
            tail += self._visible(run, [run.fold.ending] if run.fold.ending else [])
        else:
            tail += restate_ending(thread_id, run_id, standing, policy)
        if not (damage or asked.before or (standing and standing.status == "live")):
            self.cursor = Cursor(thread.epoch, head, standing.end if standing else 0)
        yield Frame([*events, *map(self._encode, tail)], self.cursor, is_fresh=True, is_last=True)

    def from_start(
        self, reading: Reading, tap: Tap, *, is_stale: bool = False
    ) -> AsyncGenerator[Frame]:
        """A run from its first event, for the caller who asked for it."""
        return self.follow(reading, tap, partial(self._opening, reading, tap.feed.run, is_stale))

    async def _opening(self, reading: Reading, run: Run, is_stale: bool) -> list[bytes]:
        first = _as_opened(run)
        events = [*map(self._encode, self._visible(run, [first.opening]))]
        if is_stale or self.view.client.has_inline:
            events += await self._complete(reading, run, {}, Piece.of(first), 1)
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
        opening: Callable[[], Awaitable[list[bytes]]] | None = None,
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
                    elif opening and event["type"] == "RUN_STARTED":
                        added = await opening()
                    else:
                        added = await self._adapt(reading, run, screen, event, end)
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

    async def _adapt(
        self, reading: Reading, run: Run, screen: Screen, event: Event, end: int
    ) -> list[bytes]:
        if event["type"] == "MESSAGES_SNAPSHOT":
            note, messages = event[NOTE], event["messages"]
            own = Piece(inputs=run.fold.inputs, edits=note["edits"], late=note["late"])
            own.instructions = Opening.of(run.fold).instructions
            own.body = transcript.body_of(messages)
            extras = screen.show(omit(event, "messages")) or {}
            return await self._complete(reading, run, extras, own, end)
        events = [shown] if (shown := screen.show(event, end)) else []
        if event["type"] == "RUN_STARTED":
            opening = Opening.of(run.fold)
            if changes := screen.delta(list(opening.state), end):
                events.append({"type": "STATE_DELTA", "delta": changes})
            if opening.instructions is not None and self.view.policy.is_trusted:
                restated = await self._complete(reading, run, {}, Piece.of(_as_opened(run)), end)
                return [*map(self._encode, events), *restated]
        return [*map(self._encode, events)]

    def _encode(self, event: Event) -> bytes:
        return codec.encode(self._downgrade.event(event) if self._downgrade else event)

    async def _complete(
        self, reading: Reading, run: Run, extras: Event, own: Piece, end: int
    ) -> list[bytes]:
        """A snapshot in the middle of a run: the earlier messages, and then the run's own."""
        if self._page is None:
            tip = reading.thread.tree.parent(run.number)
            self._page = await self._load_page(reading, run, tip)
        ids = reading.key.thread_id, run.id
        parts, _ = self._parts(reading, self._page, run, own, is_running=True)
        if len(parts) == 1 or self.view.transport.has_fragments:
            return self._restate([b",".join(parts)], extras, *ids)
        # The dividers between the parts end the run, so all that is open is closed around them.
        fold = Fold(run.state_before)
        for entry in run.log.since(0):
            if entry.end <= end:
                fold.apply(entry.event)
        own = Piece.of(fold, reopen.messages_to_join(fold))
        parts, _ = self._parts(reading, self._page, run, own, is_running=True)
        closers, openers = (self._visible(run, f(fold)) for f in (reopen.closers, reopen.openers))
        restated = snapshot.RESET + snapshot.events_for(parts, extras, *ids)
        return [*map(codec.encode, closers), *restated, *map(codec.encode, openers)]

    async def _load_page(self, reading: Reading, run: Run | None, tip: int) -> Page:
        asked = self.view.options
        live = Piece.of(run.fold) if run and (asked.limit or asked.before) else None
        if asked.before:
            is_live = run is not None and asked.before in run.fold.message_stamps
            tip, live = await run_before(reading, asked.before, live, is_live), None
        page = await load_page(reading, tip, asked.limit, live, is_older=bool(asked.before))
        if asked.lifecycle or asked.metadata:
            page.summaries = await reading.summaries(page.numbers)
        return page

    def _parts(
        self,
        reading: Reading,
        page: Page,
        run: Run | None,
        live: Piece | None,
        *,
        is_shown: bool = True,
        is_running: bool = False,
    ) -> tuple[list[bytes], Event]:
        """The page and the live run as parts that each fit an event, and the first one's extras."""
        asked, policy, key = self.view.options, self.view.policy, reading.key
        pieces, later, summaries = page.pieces, page.later, page.summaries
        if run and live and is_shown:
            pieces = [*pieces, live]
            if asked.lifecycle or asked.metadata:
                summary = reading.summary_of(run)
                summaries = [*summaries, replace(summary, ending=None) if is_running else summary]
        elif live and not page.damage:
            later = [*later, live]
        bodies, summaries = transcript.join(pieces, later), [*map(policy.summary, summaries)]
        if self._downgrade:
            bodies = [*map(self._downgrade.body, bodies)]
        if asked.lifecycle:
            bodies = [
                with_lifecycle(key, *each) for each in zip(bodies, pieces, summaries, strict=True)
            ]
        extras = {"rawEvent": metadata_of(key, summaries)} if asked.metadata else {}
        most = self.view.transport.event_bytes
        room = max(most - len(codec.encode(extras)), most // 8)
        return snapshot.divide(map(policy.body, bodies), room, asked.length), extras

    def _restate(
        self, parts: list[bytes], extras: Event, thread_id: str, run_id: str
    ) -> list[bytes]:
        held, self._held = self._held, ()
        # What a client holds has no lifecycle messages between it, and they would go last.
        is_mixed_up = bool(held) and (self.view.options.lifecycle or len(parts) > 1)
        reset = not self.view.client.is_legacy and (
            is_mixed_up or snapshot.needs_reset(held, parts)
        )
        reset |= self.view.client.must_reset and bool(held)
        events = snapshot.events_for(parts, extras, thread_id, run_id)
        return snapshot.RESET + events if reset else events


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
