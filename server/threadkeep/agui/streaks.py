"""Deltas of one stream that arrive together are checked, folded and logged as one.

A server that has fallen behind reads many at a time, so this is what lets it catch up.
"""

from collections.abc import Iterable, Iterator, Sequence

from threadkeep.agui.events import Event, Violation
from threadkeep.agui.shapes import is_plain, is_timestamp

# An event and, if it stands for several deltas, the fields in which each of those differs from it.
Streak = tuple[Event, Sequence[Event]]

# If a streak passes a size limit, none of it is kept.
_LONGEST = 64


def streaks(events: Iterable[Event]) -> Iterator[Streak]:
    first: Event = {}
    parts: list[Event] = []
    try:
        for event in events:
            part = _part(event)
            is_next = part and 0 < len(parts) < _LONGEST and first | part == event
            if part and is_next and (len(parts) > 1 or is_plain(first)):
                parts.append(part)
                continue
            if first:
                yield _joined(first, parts)
            first, parts = event, [part] if part else []
    except Violation:
        if first:  # What came before it stays.
            yield _joined(first, parts)
        raise
    if first:
        yield _joined(first, parts)


def _part(event: Event) -> Event | None:
    text = event.get("delta")
    if type(text) is not str or not text:
        return None
    if "timestamp" not in event:
        return {"delta": text}
    time = event["timestamp"]
    return {"delta": text, "timestamp": time} if is_timestamp(time) else None


def _joined(first: Event, parts: list[Event]) -> Streak:
    if len(parts) < 2:
        return first, ()
    return first | {"delta": "".join([part["delta"] for part in parts])}, parts
