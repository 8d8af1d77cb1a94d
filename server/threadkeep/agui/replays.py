"""Leaves out the thread's earlier runs, which an agent may replay before the requested one."""

from collections.abc import Container

from threadkeep import limits
from threadkeep.agui import codec
from threadkeep.agui.events import Event


class Replays:
    """Knows them by their `runId`. Only their changes to the state go on, as a client would
    apply those, and the agent's next patch may build on them."""

    def __init__(self, earlier: Container[str], requested: str) -> None:
        self._earlier, self._requested = earlier, requested
        self._held: list[Event] = []
        self._state: list[Event] = []
        self._bytes = 0

    def sift(self, events: list[Event]) -> list[Event]:
        return [kept for event in events for kept in self._sift(event)]

    def release(self) -> list[bytes]:
        """At the stream's end. Its last run was no replay: the agent went on under an old id."""
        held, self._held, self._earlier = self._held, [], ()
        return [*map(codec.encode, held)]

    def _sift(self, event: Event) -> list[Event]:
        if event["type"] == "RUN_STARTED":
            self._state += [e for e in self._held if e["type"] in ("STATE_SNAPSHOT", "STATE_DELTA")]
            self._held = []
            if event["runId"] == self._requested:
                self._earlier = ()
            if event["runId"] not in self._earlier:
                state, self._state = self._state, []
                return [event, *state]
        elif not self._held:
            return [event]
        self._bytes += len(codec.encode(event))
        if self._bytes > limits.RUN_BYTES:
            raise limits.exceeded("What the agent replays", limits.RUN_BYTES)
        self._held.append(event)
        return []
