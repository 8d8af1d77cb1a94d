"""Fans a run's events out to its viewers, whether it is live here, live elsewhere or over."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from threadkeep.agui import codec
from threadkeep.agui.events import Event, public
from threadkeep.agui.legacy import has_parts
from threadkeep.auth.policy import Policy, is_public
from threadkeep.errors import Error, Reason
from threadkeep.limits import MIB
from threadkeep.model.run import Run

# An event's JSON, or an event that the viewer must complete for itself; and the position after.
Delivery = tuple[bytes | Event, int]
# One of the deltas that an event stands for: its JSON, and the length of its text.
Part = tuple[bytes, int]

_PER_VIEWER = frozenset({"MESSAGES_SNAPSHOT", "RUN_STARTED", "RUN_FINISHED"})
_BACKLOG_BYTES = MIB
_OUTLET_BYTES = 2**16
_CATCH_UP_ENTRIES = 256
_VIEWERS_AT_ONCE = 32


class Moved(Error):
    """Dismisses the viewers of a feed that is no longer the run's. Another has the rest."""

    def __init__(self) -> None:
        super().__init__(Reason.SHUTTING_DOWN, "The run has moved to another instance. Resume it.")


class Feed:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.ended = asyncio.Event()
        self.taps: set[Tap] = set()
        self.error: Error | None = None
        # The taps that have something new, in the order in which they came to.
        self.due: deque[Tap] = deque()
        self._is_telling = self._has_unseen = False
        self._settled = asyncio.Event()
        if run.has_ended:
            self.ended.set()
            self._settled.set()

    def add(self, event: Event, time: int) -> None:
        if self._has_unseen:
            self._has_unseen = False
            for tap in self.taps:
                tap.fall_behind()
        self.record(event, time)
        self.tell()

    def add_unseen(self, event: Event, time: int) -> None:
        """Viewers get it with the next event that is added."""
        self.run.record(event, time)
        self._has_unseen = True

    def record(
        self, event: Event, time: int, encoded: bytes | None = None, parts: Sequence[Part] = ()
    ) -> None:
        """Add an event to the run, and keep it for the next `tell`. Raises `Violation`.

        If it stands for several deltas, viewers get those `parts`, as they came.
        """
        run = self.run
        run.record(event, time)
        if self.taps:
            end, ready = run.log.end, _ready(event, encoded)
            deliveries, size = [(ready, end)], len(ready)
            if parts:
                deliveries = _apart(parts, end - len(event["delta"]))
                size = sum([len(each) for each, _ in deliveries])
            is_for_all = is_public(event, run)
            for tap in self.taps:
                tap.push(deliveries if is_for_all or tap.sees_all else [(event, end)], size)
        if run.fold.ending is not None:
            self.ended.set()
            self._settled.set()

    def tell(self) -> None:
        """Serve a few viewers at a time, so that a crowd holds up neither runs nor tokens."""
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

    def cut_off(self, error: Event, time: int) -> None:
        """End the viewers' streams with an error that is not the run's stored ending."""
        if not self.run.has_ended:
            self.run.is_exact = False
            self.add(error, time)

    def dismiss(self, error: Error) -> None:
        """Send the viewers away from a run that goes on, so that they resume elsewhere."""
        self.error = error
        self._settled.set()
        for tap in self.taps:
            tap.wake()

    async def comes_to_end(self) -> bool:
        """Wait for the run's ending. False if it moves first. Raises any other dismissal."""
        await self._settled.wait()
        if self.error and not (self.ended.is_set() or isinstance(self.error, Moved)):
            raise self.error
        return self.ended.is_set()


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
        "sees_all",
    )

    def __init__(self, feed: Feed, position: int, policy: Policy) -> None:
        self.feed = feed
        self.position = position
        # If not, it gets JSON only for public events, and has to screen the others.
        self.sees_all = policy.is_trusted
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

    def fall_behind(self) -> None:
        """What follows its backlog is to be read from the log."""
        self._is_behind = True
        self.feed.due.append(self)

    def serve(self) -> None:
        backlog, waiter = self._backlog, self._waiter
        if waiter is None or waiter.done() or not (backlog or self._is_behind):
            return
        is_routine = backlog and self._bytes < _OUTLET_BYTES and self.feed.run.fold.ending is None
        try:
            is_sent = is_routine and self.outlet and self.outlet(backlog)
        except Exception as error:  # This is the run's task, and the failure is the viewer's.
            waiter.set_exception(error)
            return
        if is_sent:
            self.position, self._backlog, self._bytes = backlog[-1][1], [], 0
        else:
            waiter.set_result(None)

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Delivery] | None:
        """All that is ready, which is nothing after a bare `wake`, or None when it is over."""
        if not self._backlog and not self._is_behind:
            if self.feed.run.has_ended:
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
        self._backlog = list(self._from_log())
        self._is_behind = bool(self._backlog) and self._backlog[-1][1] < self.feed.run.log.end

    def _from_log(self) -> Iterator[Delivery]:
        run, size = self.feed.run, 0
        for entry in run.log.since(self.position, _CATCH_UP_ENTRIES):
            ready = _ready(entry.event)
            yield ready if self.sees_all or is_public(entry.event, run) else entry.event, entry.end
            if (size := size + len(ready)) > _BACKLOG_BYTES:
                return


def _ready(event: Event, encoded: bytes | None = None) -> bytes | Event:
    """The event as JSON, if that is the same for all viewers who see everything."""
    if event["type"] in _PER_VIEWER or has_parts(event):
        return event
    return encoded or codec.encode(public(event))


def _apart(parts: Sequence[Part], at: int) -> list[Delivery]:
    return [(encoded, at := at + length) for encoded, length in parts]
