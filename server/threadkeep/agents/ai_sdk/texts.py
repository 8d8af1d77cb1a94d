"""The chunks of text and reasoning parts."""

from threadkeep.agents.ai_sdk.outline import Outline
from threadkeep.agents.ai_sdk.stored import REF, Chunk
from threadkeep.agui.events import REASONING, SPAN, TEXT, Event, Violation, pick


class Texts:
    def __init__(self, outline: Outline, kind: str) -> None:
        """`kind` is "text" or "reasoning"."""
        self._outline, self._kind = outline, kind
        self._stream = TEXT if kind == "text" else REASONING
        # The place and the message of each open part, by the id in its chunks.
        self._open: dict[str, tuple[int, str]] = {}

    def start(self, chunk: Chunk) -> list[Event]:
        events = self._close(chunk["id"]) if chunk["id"] in self._open else []
        ref, part = self._outline.new_ref(), pick(chunk, "providerMetadata")
        opener = {"type": self._stream.opener, "messageId": ref, "role": "assistant"}
        if self._stream is REASONING:
            part["id"], opener["role"] = chunk["id"], "reasoning"
            events.append({"type": SPAN.opener, "messageId": f"{ref}.span"})
        at = self._outline.add({"type": self._kind, "state": "streaming", **part, REF: ref})
        self._open[chunk["id"]] = at, ref
        return [*self._outline.written(), *events, opener]

    def delta(self, chunk: Chunk) -> list[Event]:
        at, ref = self._find(chunk)
        event = {"type": self._stream.delta, "messageId": ref, "delta": chunk["delta"]}
        if "providerMetadata" not in chunk:
            return [event]
        self._outline.put(at, self._outline.parts[at] | pick(chunk, "providerMetadata"))
        return [event, *self._outline.written()]

    def end(self, chunk: Chunk) -> list[Event]:
        at, _ = self._find(chunk)
        ending = pick(chunk, "providerMetadata", "citations") | {"state": "done"}
        self._outline.put(at, self._outline.parts[at] | ending)
        return [*self._close(chunk["id"]), *self._outline.written()]

    def closers(self) -> list[Event]:
        return [event for name in list(self._open) for event in self._close(name)]

    def _find(self, chunk: Chunk) -> tuple[int, str]:
        if found := self._open.get(chunk["id"]):
            return found
        raise Violation(f"the {self._kind} part {chunk['id']!r} is not open")

    def _close(self, name: str) -> list[Event]:
        _, ref = self._open.pop(name)
        span = [{"type": SPAN.closer, "messageId": f"{ref}.span"}]
        closer = {"type": self._stream.closer, "messageId": ref}
        return [closer, *span] if self._stream is REASONING else [closer]
