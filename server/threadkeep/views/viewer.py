"""One viewer's stream: a snapshot or a place to resume from, then a run's events as they come."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from functools import partial
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from threadkeep.agui import codec, patch, reopen, transcript
from threadkeep.agui.events import (
    NOTE,
    Event,
    Json,
    omit,
    run_finished,
    run_started,
    state_snapshot,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.transcript import Piece
from threadkeep.limits import MIB
from threadkeep.model.summary import Opening
from threadkeep.runs.feed import Delivery, Feed, Tap
from threadkeep.runs.remote_runs import damage_error
from threadkeep.store.records import Standing
from threadkeep.threads.reading import Reading
from threadkeep.views import snapshot
from threadkeep.views.cursor import Cursor
from threadkeep.views.page import Page, load_page, metadata_of, run_before, with_lifecycle

_FRAME_BYTES = MIB


class Frame(msgspec.Struct, frozen=True, gc=False):
    """Events that leave in one write, as JSON."""

    events: list[bytes]
    # Where to resume after them, or None if only a new snapshot will do.
    cursor: Cursor | None = None
    # Whether the stream starts over here, rather than going on from what came before.
    is_fresh: bool = False
    # Set, with no events, to say that the caller's request waits in the queue.
    item_id: str = ""
    # Whether these are known to end a snapshot's stream, or that of the request for a run.
    is_last: bool = False


# Sends a frame without waiting, if it can. Live events then need not wake the stream's task.
SendFrame = Callable[[Frame], bool]


class View(msgspec.Struct, frozen=True, kw_only=True):
    """What a viewer asks for, and what it holds already."""

    follow: bool = True
    lifecycle: bool = False
    metadata: bool = False
    best_effort: bool = False
    limit: int = 0
    before: str = ""
    run_id: str = ""
    held: Sequence[str] = ()
    state: Json = None
    # A client from before AG-UI 1.0 knows no cancelled outcome and no reasoning messages.
    is_legacy: bool = False
    is_trusted: bool = True
    # Whether the client mixes up what it holds even if that is in order.
    must_reset: bool = False
    # The largest event that the client takes, and whether the transport can cut up larger ones.
    event_bytes: int = 9 * MIB
    has_fragments: bool = False
    send_now: SendFrame | None = None


class Viewer:
    def __init__(self, view: View) -> None:
        self.view = view
        self.cursor: Cursor | None = None
        self._held = view.held
        self._page: Page | None = None
        self._tap: Tap | None = None

    def wake(self) -> None:
        """Make `follow` yield now, if only an empty frame."""
        if self._tap:
            self._tap.wake()

    async def snapshot(
        self, reading: Reading, feed: Feed | None, head: int, standing: Standing | None
    ) -> AsyncGenerator[Frame]:
        """The branch up to `head`, and then the rest of that run if `feed` is given for it."""
        view, thread, thread_id = self.view, reading.thread, reading.key.thread_id
        tip = thread.tree.parent(head) if feed else head
        page = await self._load_page(reading, feed, tip)
        state = None if feed else await reading.state(tip)

        # Nothing is awaited from here to the tap, so the feed's events begin where this ends.
        is_shown = feed is not None and not view.before and not page.damage
        is_followed = feed is not None and is_shown and view.follow and not feed.ended.is_set()
        run_id = (standing and standing.run_id) if is_shown and view.follow else view.run_id
        run_id = run_id or (standing.run_id if standing else str(uuid4()))
        live = None
        if feed:
            live = Piece.of(feed.fold, reopen.messages_to_join(feed.fold) if is_followed else None)
            state = feed.fold.state
        parts, extras = self._parts(reading, page, feed, live, is_shown=is_shown)
        events = [codec.encode(run_started(thread_id, run_id))]
        events += self._restate(parts, extras, thread_id, run_id)
        tail = [state_snapshot(state)] if state != {} or view.state else []

        self.cursor = None
        if feed and is_followed:
            self._page = page
            with closing(Tap(feed, feed.log.end)) as tap:
                events += map(codec.encode, tail + self._visible(feed, reopen.openers(feed.fold)))
                yield self._frame(reading, feed, events, tap.position, is_fresh=True)
                async with aclosing(self.follow(reading, tap)) as frames:
                    async for frame in frames:
                        yield frame
            return

        if feed and is_shown and feed.ended.is_set():
            standing = reading.summary_of(feed).standing
        damage = page.damage or (feed and not view.best_effort and feed.damage)
        if damage:
            tail.append(damage_error(damage))
        elif feed and is_shown and view.follow and standing and standing.status == "failed":
            tail.append(feed.fold.ending or {})
        else:
            tail += restate_ending(thread_id, run_id, standing)
        if not (damage or view.before or (standing and standing.status == "live")):
            self.cursor = Cursor(thread.epoch, head, standing.end if standing else 0)
        yield Frame([*events, *map(codec.encode, tail)], self.cursor, is_fresh=True, is_last=True)

    def from_start(
        self, reading: Reading, tap: Tap, *, is_stale: bool = False
    ) -> AsyncGenerator[Frame]:
        """A run from its first event, for the caller who asked for it."""
        return self.follow(reading, tap, partial(self._opening, reading, tap.feed, is_stale))

    async def _opening(self, reading: Reading, feed: Feed, is_stale: bool) -> list[bytes]:
        first = Fold(feed.state_before)
        first.apply(feed.fold.opening)
        events = [*map(codec.encode, self._visible(feed, [first.opening]))]
        if is_stale:
            events += await self._complete(reading, feed, {}, Piece.of(first), 1)
        if patch.diff({} if self.view.state is None else self.view.state, first.state):
            events.append(codec.encode(state_snapshot(first.state)))
        return events

    async def follow(
        self,
        reading: Reading,
        tap: Tap,
        opening: Callable[[], Awaitable[list[bytes]]] | None = None,
    ) -> AsyncGenerator[Frame]:
        """The events after a tap's position. `opening` gives those for the run's first event."""
        feed, self._tap = tap.feed, tap
        if send := self.view.send_now:
            tap.outlet = partial(self._offer, send, reading, feed)
        with closing(tap):
            while (deliveries := await tap.take()) is not None:
                events: list[bytes] = []
                size, position = 0, tap.position
                for event, end in deliveries:
                    if isinstance(event, bytes):
                        added = [event]
                    elif opening and event["type"] == "RUN_STARTED":
                        added = await opening()
                    else:
                        added = await self._adapt(reading, feed, event, end)
                    more = sum(map(len, added))
                    if events and size + more > _FRAME_BYTES:
                        yield self._frame(reading, feed, events, position)
                        events, size = [], 0
                    events += added
                    size, position = size + more, end
                is_over = feed.fold.ending is not None and position == feed.log.end
                yield self._frame(
                    reading, feed, events, position, is_last=bool(opening) and is_over
                )
        self._page = self._tap = None

    def _offer(self, send: SendFrame, reading: Reading, feed: Feed, ready: list[Delivery]) -> bool:
        events = []
        for event, _ in ready:
            if type(event) is not bytes:
                return False
            events.append(event)
        return send(self._frame(reading, feed, events, ready[-1][1]))

    def _frame(
        self,
        reading: Reading,
        feed: Feed,
        events: list[bytes],
        position: int,
        *,
        is_fresh: bool = False,
        is_last: bool = False,
    ) -> Frame:
        self.cursor = Cursor(reading.thread.epoch, feed.number, position) if feed.is_exact else None
        return Frame(events, self.cursor, is_fresh, is_last=is_last)

    def _visible(self, feed: Feed, events: list[Event]) -> list[Event]:
        return [shown for event in events if (shown := feed.show(event, self.view.is_trusted))]

    async def _adapt(self, reading: Reading, feed: Feed, event: Event, end: int) -> list[bytes]:
        if event["type"] == "MESSAGES_SNAPSHOT":
            note, messages = event[NOTE], event["messages"]
            own = Piece(inputs=feed.fold.inputs, edits=note["edits"], late=note["late"])
            own.body = transcript.body_of(messages)
            return await self._complete(reading, feed, omit(event, "messages", NOTE), own, end)
        events = self._visible(feed, [event])
        if event["type"] == "RUN_STARTED" and (changes := Opening.of(feed.fold).state):
            events.append({"type": "STATE_DELTA", "delta": changes})
        elif self.view.is_legacy and event["type"] == "RUN_FINISHED" and _is_cancelled(event):
            events = [omit(event, "outcome")]
        return [*map(codec.encode, events)]

    async def _complete(
        self, reading: Reading, feed: Feed, extras: Event, own: Piece, end: int
    ) -> list[bytes]:
        """A snapshot in the middle of a run: the earlier messages, and then the run's own."""
        if self._page is None:
            tip = reading.thread.tree.parent(feed.number)
            self._page = await self._load_page(reading, feed, tip)
        ids = reading.key.thread_id, feed.fold.opening.get("runId", "")
        parts, _ = self._parts(reading, self._page, feed, own, is_running=True)
        if len(parts) == 1 or self.view.has_fragments:
            return self._restate([b",".join(parts)], extras, *ids)
        # The dividers between the parts end the run, so all that is open is closed around them.
        fold = Fold(feed.state_before)
        for entry in feed.log.since(0):
            if entry.end <= end:
                fold.apply(entry.event)
        own = Piece.of(fold, reopen.messages_to_join(fold))
        parts, _ = self._parts(reading, self._page, feed, own, is_running=True)
        closers, openers = (self._visible(feed, f(fold)) for f in (reopen.closers, reopen.openers))
        restated = snapshot.RESET + snapshot.events_for(parts, extras, *ids)
        return [*map(codec.encode, closers), *restated, *map(codec.encode, openers)]

    async def _load_page(self, reading: Reading, feed: Feed | None, tip: int) -> Page:
        view = self.view
        live = Piece.of(feed.fold) if feed and (view.limit or view.before) else None
        if view.before:
            is_live = feed is not None and view.before in feed.fold.message_stamps
            tip, live = await run_before(reading, view.before, live, is_live), None
        page = await load_page(reading, tip, view.limit, live, is_older=bool(view.before))
        if view.lifecycle or view.metadata:
            page.summaries = await reading.summaries(page.numbers)
        return page

    def _parts(
        self,
        reading: Reading,
        page: Page,
        feed: Feed | None,
        live: Piece | None,
        *,
        is_shown: bool = True,
        is_running: bool = False,
    ) -> tuple[list[bytes], Event]:
        """The page and the live run as parts that each fit an event, and the first one's extras."""
        view, key = self.view, reading.key
        pieces, later, summaries = page.pieces, page.later, page.summaries
        if feed and live and is_shown:
            pieces = [*pieces, live]
            if view.lifecycle or view.metadata:
                summary = reading.summary_of(feed)
                summaries = [*summaries, replace(summary, ending=None) if is_running else summary]
        elif live and not page.damage:
            later = [*later, live]
        bodies = transcript.join(pieces, later)
        if view.lifecycle:
            bodies = [
                with_lifecycle(key, *run) for run in zip(bodies, pieces, summaries, strict=True)
            ]
        if not view.is_trusted:
            bodies = [transcript.without_instructions(body) for body in bodies]
        extras = {"rawEvent": metadata_of(key, summaries)} if view.metadata else {}
        room = max(view.event_bytes - len(codec.encode(extras)), view.event_bytes // 8)
        return snapshot.divide(bodies, room), extras

    def _restate(
        self, parts: list[bytes], extras: Event, thread_id: str, run_id: str
    ) -> list[bytes]:
        held, self._held = self._held, ()
        # What a client holds has no lifecycle messages between it, and they would go last.
        is_mixed_up = bool(held) and (self.view.lifecycle or len(parts) > 1)
        reset = not self.view.is_legacy and (is_mixed_up or snapshot.needs_reset(held, parts))
        reset |= self.view.must_reset and bool(held)
        events = snapshot.events_for(parts, extras, thread_id, run_id)
        return snapshot.RESET + events if reset else events


def _is_cancelled(ending: Event) -> bool:
    return bool(ending.get("outcome", {}).get("type") == "cancelled")


def restate_ending(thread_id: str, run_id: str, standing: Standing | None) -> list[Event]:
    """End a stream of history. It says what the thread waits for, but no past stop or failure."""
    if standing is None or standing.status != "waiting":
        return [run_finished(thread_id, run_id)]
    return [*standing.questions, run_finished(thread_id, run_id, standing.outcome)]
