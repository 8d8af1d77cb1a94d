"""A run as its viewers get it, whether it is live here, live elsewhere or over."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from threadkeep.agui import codec
from threadkeep.agui.events import (
    INSTRUCTION_ROLES,
    TEXT,
    Event,
    Json,
    public,
    without_instructions,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.log import Entry, Log, shrink
from threadkeep.errors import Error
from threadkeep.limits import MIB

# An event's JSON, or an event that each viewer must complete for itself; and the position after.
Delivery = tuple[bytes | Event, int]
# One of the deltas that an event stands for: its JSON, and the length of its text.
Part = tuple[bytes, int]

_PER_VIEWER = frozenset({"MESSAGES_SNAPSHOT", "RUN_STARTED", "RUN_FINISHED"})
_BACKLOG_BYTES = MIB
_OUTLET_BYTES = 2**16
_CATCH_UP_ENTRIES = 256
_VIEWERS_AT_ONCE = 32


class Feed:
    def __init__(self, number: int, state: Json) -> None:
        self.number = number
        self.fold = Fold(state)
        self.state_before = self.fold.state
        self.log = Log()
        # False once positions here may differ from those in the store.
        self.is_exact = True
        self.damage: str | None = None
        self.ended = asyncio.Event()
        self.taps: set[Tap] = set()
        # The ids of system and developer messages that the agent streamed.
        self.instructions: set[str] = set()
        self.error: Error | None = None
        # The taps that have something new, in the order in which they came to.
        self.due: deque[Tap] = deque()
        self._is_telling = False

    def add(self, event: Event, time: int) -> None:
        self.record(event, time)
        self.tell()

    def record(
        self, event: Event, time: int, encoded: bytes | None = None, parts: Sequence[Part] = ()
    ) -> None:
        """Fold an event, log it and keep it for the next `tell`. Raises `Violation`.

        If it stands for several deltas, viewers get those `parts`, as they came.
        """
        state = self.fold.state
        self.fold.apply(event, time)
        self.log.append(shrink(event, state) if event["type"] == "STATE_SNAPSHOT" else event, time)
        if event["type"] == TEXT.opener and event.get("role") in INSTRUCTION_ROLES:
            self.instructions.add(event["messageId"])
        if self.taps:
            ready = self.ready(event, encoded)
            deliveries, size = [(ready, self.log.end)], len(ready)
            if parts and type(ready) is bytes:
                deliveries = _apart(parts, self.log.end - len(event["delta"]))
                size = sum([len(each) for each, _ in deliveries])
            for tap in self.taps:
                tap.push(deliveries, size)
        if self.fold.ending is not None:
            self.ended.set()

    def tell(self) -> None:
        """Serve a few viewers each iteration, so that a crowd holds up neither runs nor tokens."""
        if self._is_telling:
            return
        for _ in range(_VIEWERS_AT_ONCE):
            if not self.due:
                return
            self.due.popleft().serve()
        self._is_telling = True
        asyncio.get_running_loop().call_soon(self._tell_more)

    def _tell_more(self) -> None:
        self._is_telling = False
        self.tell()

    def ready(self, event: Event, encoded: bytes | None = None) -> bytes | Event:
        """The event as JSON, if that is the same for all viewers."""
        if event["type"] in _PER_VIEWER or (self.instructions and self._is_instruction(event)):
            return event
        return encoded or codec.encode(public(event))

    def show(self, event: Event, is_trusted: bool) -> Event | None:
        """The event as a caller may see it. End users are not shown the agent's instructions."""
        if is_trusted:
            return public(event)
        return None if self._is_instruction(event) else without_instructions(public(event))

    def _is_instruction(self, event: Event) -> bool:
        is_text = event["type"] in (TEXT.opener, TEXT.delta, TEXT.closer)
        return is_text and event["messageId"] in self.instructions

    def cut_off(self, error: Event, time: int) -> None:
        """End the viewers' streams with an error that is not the run's stored ending."""
        if self.fold.ending is None:
            self.is_exact = False
            self.add(error, time)

    def dismiss(self, error: Error) -> None:
        """Send the viewers away from a run that goes on, so that they resume elsewhere."""
        self.error = error
        for tap in self.taps:
            tap.wake()


class Tap:
    """One viewer's place in a feed.

    A viewer who keeps up gets each event as it came. One who falls behind costs nothing more:
    the backlog is dropped, and it catches up from the log.
    """

    __slots__ = (
        "_backlog",
        "_bytes",
        "_is_behind",
        "_loop",
        "_waiter",
        "feed",
        "outlet",
        "position",
    )

    def __init__(self, feed: Feed, position: int) -> None:
        self.feed = feed
        self.position = position
        # Offered what comes while the viewer waits in `take`. It says whether it has sent that.
        self.outlet: Callable[[list[Delivery]], bool] | None = None
        self._backlog: list[Delivery] = []
        self._bytes = 0
        self._is_behind = False
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        feed.taps.add(self)
        # Fixed now, while the log's end is the point from which events will be pushed.
        self._fill()

    def push(self, deliveries: list[Delivery], size: int) -> None:
        if self._is_behind:
            return
        if self._bytes > _BACKLOG_BYTES:
            self._backlog, self._bytes, self._is_behind = [], 0, True
            return
        if not self._backlog:
            self.feed.due.append(self)
        self._backlog += deliveries
        self._bytes += size

    def serve(self) -> None:
        backlog, waiter = self._backlog, self._waiter
        if waiter is None or waiter.done() or not (backlog or self._is_behind):
            return
        is_routine = backlog and self._bytes < _OUTLET_BYTES and self.feed.fold.ending is None
        if is_routine and self.outlet and self.outlet(backlog):
            self.position, self._backlog, self._bytes = backlog[-1][1], [], 0
        else:
            waiter.set_result(None)

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Delivery] | None:
        """All that is ready, which is nothing after a bare `wake`, or None when it is over."""
        if not self._backlog and not self._is_behind:
            if self.feed.fold.ending is not None:
                return None
            if self.feed.error:
                raise self.feed.error
            self._waiter = self._loop.create_future()
            await self._waiter
        if self._is_behind and not self._backlog:
            self._fill()
        taken, self._backlog, self._bytes = self._backlog, [], 0
        if taken:
            self.position = taken[-1][1]
        return taken

    def close(self) -> None:
        self.feed.taps.discard(self)
        self.outlet = None

    def _fill(self) -> None:
        log = self.feed.log
        self._backlog = list(_deliveries(self.feed, log.since(self.position, _CATCH_UP_ENTRIES)))
        self._is_behind = bool(self._backlog) and self._backlog[-1][1] < log.end


def _apart(parts: Sequence[Part], at: int) -> list[Delivery]:
    return [(encoded, at := at + length) for encoded, length in parts]


def _deliveries(feed: Feed, entries: list[Entry]) -> Iterable[Delivery]:
    size = 0
    for entry in entries:
        ready = feed.ready(entry.event)
        yield ready, entry.end
        if (size := size + len(ready)) > _BACKLOG_BYTES:
            return
