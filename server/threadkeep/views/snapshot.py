"""The events that set a client's messages, whatever it held and however many there are."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from threadkeep.agui import codec, transcript
from threadkeep.agui.events import NO_TOOLS, Event, Json, run_finished

Length = Callable[[bytes], int]

_PLACEHOLDERS = ("threadkeep:reset:reasoning", "threadkeep:reset:activity")
# Marks the endings and starts that only serve to divide a long history.
_DIVIDER = {"metadata": {"threadkeep": {"divider": True}}}


def _reset_events() -> list[bytes]:
    """A client keeps reasoning and activity messages through a snapshot that has none of them.

    So first one of each replaces those that it holds, and then the two turn into user messages,
    which the real snapshot removes.
    """
    reasoning, activity = _PLACEHOLDERS
    displacing = [
        {"id": reasoning, "role": "reasoning", "content": ""},
        {"id": activity, "role": "activity", "activityType": "threadkeep.reset", "content": {}},
    ]
    removable = [{"id": name, "role": "user", "content": ""} for name in _PLACEHOLDERS]
    return [
        codec.encode({"type": "MESSAGES_SNAPSHOT", "messages": m}) for m in (displacing, removable)
    ]


RESET = _reset_events()


def needs_reset(held: Sequence[str], bodies: list[bytes]) -> bool:
    """Whether a snapshot alone would leave a client's messages out of order, or some behind."""
    if not held:
        return False
    ours = [m["id"] for m in transcript.messages_in(bodies) if m["role"] != "activity"]
    return ours[: len(held)] != list(held)


class Divider:
    """Joins bodies into parts of at most so many bytes, or else of one message."""

    def __init__(self, most: int, length: Length) -> None:
        self._most, self._length = most, length
        self._bodies: list[bytes] = []
        self._size = 0

    def add(self, bodies: list[bytes]) -> Iterator[bytes]:
        """The parts that these complete."""
        if (size := self._size + sum(map(self._length, bodies)) + len(bodies)) <= self._most:
            self._bodies += filter(None, bodies)
            self._size = size
            return
        for body in _no_larger_than(bodies, self._most, self._length):
            size = self._length(body)
            if self._size + size > self._most and self._bodies:
                yield self.rest()
            self._bodies.append(body)
            self._size += size + 1

    def rest(self) -> bytes:
        bodies, self._bodies, self._size = self._bodies, [], 0
        return b",".join(bodies)


def first_event(part: bytes, extras: Event) -> bytes:
    return _ending_in({"type": "MESSAGES_SNAPSHOT"} | extras, b'"messages":[', part, b"]")


def further_events(part: bytes, thread_id: str, run_id: str) -> list[bytes]:
    """Each part after the first is the input of a run of its own."""
    ids = {"threadId": thread_id, "runId": run_id}
    run_input = _ending_in(ids | NO_TOOLS, b'"messages":[', part, b"]")
    return [
        codec.encode(run_finished(thread_id, run_id) | _DIVIDER),
        _ending_in({"type": "RUN_STARTED", **ids, **_DIVIDER}, b'"input":', run_input),
    ]


def _ending_in(fields: dict[str, Json], *last_member: bytes) -> bytes:
    """An object with one more member, which is large and so is copied only once."""
    return b"".join((codec.encode(fields)[:-1], b",", *last_member, b"}"))


def _no_larger_than(bodies: Iterable[bytes], most: int, length: Length) -> Iterator[bytes]:
    for body in bodies:
        if length(body) > most:
            yield from map(codec.encode, transcript.messages_in([body]))
        elif body:
            yield body
