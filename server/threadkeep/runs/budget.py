"""Keeps what an agent makes within the sizes that every client can load again."""

from collections import defaultdict
from contextlib import suppress

from threadkeep import limits
from threadkeep.agui import codec, patch
from threadkeep.agui.events import CALL, CLOSERS, DELTAS, NOTE, OPENERS, Event, omit
from threadkeep.agui.fold import Fold

_SNAPSHOT_BYTES = 3 * limits.MESSAGE_BYTES
_STATE = None


class Budget:
    """Adds up events as an overestimate, and measures a thing only when that passes its limit."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._total = 0
        # By message id. The state's starts at its limit, so that its first change is measured.
        self._sizes: dict[str | None, int] = defaultdict(int, {_STATE: limits.STATE_BYTES})

    def spend(self, event: Event, size: int) -> None:
        """Raises `Error` if folding an event of this many bytes would pass a limit."""
        kind = event["type"]
        self._total += size
        if self._total > limits.RUN_BYTES:
            raise limits.exceeded("The run's output", limits.RUN_BYTES)
        if stream := DELTAS.get(kind):
            self._grow(event[stream.key], stream is CALL, event, size)
        elif kind == "MESSAGES_SNAPSHOT":
            if size > _SNAPSHOT_BYTES:
                raise limits.exceeded("What a snapshot changes", _SNAPSHOT_BYTES)
            for message in [*event["messages"], *event[NOTE]["edits"]]:
                self._record(message["id"], len(codec.encode(message)))
        elif size > limits.MESSAGE_BYTES:
            raise limits.exceeded(f"A {kind} event", limits.MESSAGE_BYTES)
        elif kind in ("STATE_SNAPSHOT", "ACTIVITY_SNAPSHOT"):
            self._sizes[event.get("messageId") if kind == "ACTIVITY_SNAPSHOT" else _STATE] = size
        elif kind == "CUSTOM" and event["name"] == "on_interrupt":  # Kept with the thread.
            self._record("on_interrupt", self._sizes["on_interrupt"] + size)
        elif kind == "REASONING_ENCRYPTED_VALUE":
            self._grow(event["entityId"], event["subtype"] == "tool-call", event, size)
        elif (stream := OPENERS.get(kind) or CLOSERS.get(kind)) and stream.delta:
            parent = event.get("parentMessageId")
            self._grow(parent or event[stream.key], stream is CALL and not parent, event, size)
        elif kind == "TOOL_CALL_RESULT":
            self._sizes[event["messageId"]] = size
        elif kind == "STATE_DELTA":
            self._patch(_STATE, self._fold.state, event["delta"], size)
        elif kind == "ACTIVITY_DELTA" and (target := self._fold.by_id.get(event["messageId"])):
            self._patch(target["id"], target.get("content"), event["patch"], size)

    def _grow(self, name: str, is_call: bool, event: Event, size: int) -> None:
        if is_call and name in self._fold.calls:
            name = self._fold.calls[name][0]["id"]
        self._sizes[name] += size
        if self._sizes[name] > limits.MESSAGE_BYTES:
            self._fold.settle()
            added = list(omit(event, "type", "messageId", "toolCallId", "timestamp").values())
            self._record(name, len(codec.encode([self._fold.by_id.get(name), added])))

    def _patch(self, name: str | None, document: object, changes: patch.Patch, size: int) -> None:
        self._sizes[name] += size
        if self._sizes[name] > limits.STATE_BYTES or any(op["op"] == "copy" for op in changes):
            with suppress(patch.PatchFailed):
                self._record(name, len(codec.encode(patch.apply(document, changes))))

    def _record(self, name: str | None, size: int) -> None:
        if name is _STATE and size > limits.STATE_BYTES:
            raise limits.exceeded("The state", limits.STATE_BYTES)
        if size > limits.MESSAGE_BYTES:
            raise limits.exceeded(f"The message {name!r}", limits.MESSAGE_BYTES)
        self._sizes[name] = size
