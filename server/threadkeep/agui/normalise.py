"""Turns what real agents send into plain AG-UI 1.0 events that every client accepts."""

from threadkeep.agui import codec
from threadkeep.agui.chunks import ChunkExpander
from threadkeep.agui.events import CLOSERS, DELTAS, NOTE, Event, Stream, Violation
from threadkeep.agui.shapes import check_event, is_plain
from threadkeep.agui.unknown import Stripper, Tell

# Retired type: its successor, and which counter numbers its id.
_THINKING = {
    "THINKING_START": ("REASONING_START", "span"),
    "THINKING_END": ("REASONING_END", "span"),
    "THINKING_TEXT_MESSAGE_START": ("REASONING_MESSAGE_START", "message"),
    "THINKING_TEXT_MESSAGE_CONTENT": ("REASONING_MESSAGE_CONTENT", "message"),
    "THINKING_TEXT_MESSAGE_END": ("REASONING_MESSAGE_END", "message"),
}


class Normaliser:
    """Normalises the events of one run, in order."""

    def __init__(self, run_id: str, tell: Tell, *, keep_raw: bool = False) -> None:
        self._run_id = run_id
        self._keep_raw = keep_raw
        self._stripper = Stripper(tell)
        self._is_legacy = True
        self._chunks = ChunkExpander()
        self._thoughts = {"span": 0, "message": 0}
        self._halves: dict[tuple[Stream, str], str] = {}

    def parse(self, payload: bytes) -> Event:
        event = codec.parse(payload, keep_halves_in="delta")
        if type(event) is not dict or type(event.get("type")) is not str:
            raise Violation("an event must be a JSON object with a string `type`")
        if not self._keep_raw:
            event.pop("rawEvent", None)
        return event

    def normalise(self, event: Event) -> list[Event]:
        if event["type"] == "RAW" and not self._keep_raw:
            return []
        if not is_plain(event):
            if (known := self._stripper.event(event)) is None:
                return []
            event = self._check(known)
        if event["type"] == "RUN_STARTED":
            self._is_legacy = "protocolVersion" not in event
        events = self._chunks.expand(event)
        delta = event.get("delta")
        if self._halves or (type(delta) is str and codec.has_halves(delta)):
            return [whole for each in events for whole in self._join_halves(each)]
        return events

    def _check(self, event: Event) -> Event:
        event.pop(NOTE, None)
        if not self._keep_raw:
            event.pop("raw_event", None)
        if event["type"] in _THINKING:
            kind, counter = _THINKING[event["type"]]
            self._thoughts[counter] += kind.endswith("_START")
            message_id = f"{self._run_id}-thinking-{counter}-{self._thoughts[counter]}"
            event |= {"type": kind, "messageId": message_id}
        if self._is_legacy and event["type"] == "REASONING_MESSAGE_START":
            event["role"] = "reasoning"  # Agents older than 1.0 say "assistant".
        return check_event(event)

    def _join_halves(self, event: Event) -> list[Event]:
        """JavaScript agents may cut a delta in the middle of a surrogate pair."""
        if stream := DELTAS.get(event["type"]):
            key = (stream, event[stream.key])
            text = self._halves.pop(key, "") + event["delta"]
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._halves[key] = text[:-1], text[-1]
            return [event | {"delta": codec.mend(text)}]
        if type(event.get("delta")) is str:
            event = event | {"delta": codec.mend(event["delta"])}
        stream = CLOSERS.get(event["type"])
        if stream and self._halves.pop((stream, event[stream.key]), ""):
            return [{"type": stream.delta, stream.key: event[stream.key], "delta": "\ufffd"}, event]
        return [event]
