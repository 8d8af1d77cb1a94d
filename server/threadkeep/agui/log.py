"""A run's log: its events with adjacent deltas merged, each at a position.

A position counts 1 for an event and the length of the text for a delta. Merging preserves that
sum, so a position stays exact however the deltas around it were merged.
"""

from bisect import bisect_right
from operator import attrgetter

import msgspec

from threadkeep.agui import codec, patch
from threadkeep.agui.events import DELTAS, Event, Json, omit

# Below this size a patch saves too little to be worth hiding the agent's own event.
_SMALL_STATE = 1024
_position = attrgetter("position")


class Entry(msgspec.Struct, array_like=True, gc=False):
    position: int
    time: int
    event: Event

    @property
    def end(self) -> int:
        return self.position + span(self.event)


def span(event: Event) -> int:
    return (len(event["delta"]) or 1) if event["type"] in DELTAS else 1


class Log:
    def __init__(self, start: int = 0) -> None:
        self.end = start
        self._entries: list[Entry] = []
        # The text of the last entry, while more deltas may still merge into it.
        self._merging: list[str] = []

    def append(self, event: Event, time: int) -> None:
        text = event["delta"] if event["type"] in DELTAS else ""
        if text and self._merging and _continues(self._entries[-1].event, event):
            self._merging.append(text)
        else:
            self._seal()
            self._entries.append(Entry(self.end, time, event))
            if text:
                self._merging.append(text)
        self.end += len(text) or 1

    def __len__(self) -> int:
        return len(self._entries)

    def since(self, position: int, most: int | None = None) -> list[Entry]:
        """The entries from a position on, cutting into a merged delta if it falls within one."""
        self._seal()
        if position >= self.end:
            return []
        if self._entries and self._entries[-1].position == position:  # As most flushes find it.
            return self._entries[-1:]
        first = max(bisect_right(self._entries, position, key=_position) - 1, 0)
        return after(position, self._entries[first : first + most if most else None])

    def _seal(self) -> None:
        if len(self._merging) > 1:
            last = self._entries[-1]
            last.event = last.event | {"delta": "".join(self._merging)}
        self._merging.clear()


def after(position: int, entries: list[Entry]) -> list[Entry]:
    entries = [entry for entry in entries if entry.end > position]
    if entries and (first := entries[0]).position < position:
        rest = first.event["delta"][position - first.position :]
        entries[0] = Entry(position, first.time, first.event | {"delta": rest})
    return entries


def merged(entries: list[Entry]) -> list[Entry]:
    log = Log(entries[0].position)
    for entry in entries:
        log.append(entry.event, entry.time)
    return log.since(0)


def shrink(event: Event, state: Json) -> Event:
    """A state snapshot as a patch to `state`, if that is smaller. Some agents restate it all."""
    size = len(codec.encode(event["snapshot"]))
    if size < _SMALL_STATE:
        return event
    delta = patch.diff(state, event["snapshot"])
    if len(codec.encode(delta)) >= size:
        return event
    return omit(event, "snapshot") | {"type": "STATE_DELTA", "delta": delta}


def _continues(first: Event, event: Event) -> bool:
    kind = event["type"]
    if first["type"] != kind:
        return False
    if len(first) == len(event) == 3 + ("timestamp" in first and "timestamp" in event):
        key = DELTAS[kind].key
        return bool(first[key] == event[key])
    rest = [codec.encode(omit(each, "delta", "timestamp")) for each in (first, event)]
    return rest[0] == rest[1]
