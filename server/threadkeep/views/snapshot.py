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


def divide(bodies: Iterable[bytes], most: int, length: Length = len) -> list[bytes]:
    """Join bodies into parts of at most so many bytes, or else of one message."""
    parts: list[list[bytes]] = [[]]
    size = 0
    for body in _no_larger_than(bodies, most, length):
        if parts[-1] and size + length(body) > most:
            parts.append([])
            size = 0
        parts[-1].append(body)
        size += length(body) + 1
    return [b",".join(part) for part in parts]


def events_for(parts: list[bytes], extras: Event, thread_id: str, run_id: str) -> list[bytes]:
    """A snapshot of the first part. Each further one is the input of a run of its own."""
    events = [_ending_in({"type": "MESSAGES_SNAPSHOT"} | extras, b'"messages":[', parts[0], b"]")]
    ids = {"threadId": thread_id, "runId": run_id}
    for part in parts[1:]:
        run_input = _ending_in(ids | NO_TOOLS, b'"messages":[', part, b"]")
        events.append(codec.encode(run_finished(thread_id, run_id) | _DIVIDER))
        events.append(
            _ending_in({"type": "RUN_STARTED", **ids, **_DIVIDER}, b'"input":', run_input)
        )
    return events


def _ending_in(fields: dict[str, Json], *last_member: bytes) -> bytes:
    """An object with one more member, which is large and so is copied only once."""
    return b"".join((codec.encode(fields)[:-1], b",", *last_member, b"}"))


def _no_larger_than(bodies: Iterable[bytes], most: int, length: Length) -> Iterator[bytes]:
    for body in bodies:
        if length(body) > most:
            yield from map(codec.encode, transcript.messages_in([body]))
        elif body:
            yield body
