"""Fits an agent's events into the thread that its run belongs to."""

from collections.abc import Callable

from threadkeep.agui import recap, restating
from threadkeep.agui.calls import Calls
from threadkeep.agui.context import is_stand_in
from threadkeep.agui.events import (
    CALL,
    CLOSERS,
    DELTAS,
    NOTE,
    REASONING,
    SPAN,
    TEXT,
    Event,
    Message,
    pick,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.names import Names, Past

_STREAMS = DELTAS | CLOSERS
_KINDS = {TEXT: "text", REASONING: "reasoning", SPAN: "span"}


class Intake:
    """Takes normalised events, and gives the events to fold, store and show."""

    def __init__(self, fold: Fold, past: Past, run_number: int) -> None:
        self._fold = fold
        self._names = Names(fold, past, run_number)
        self.calls = Calls(fold, self._names)

    @property
    def past(self) -> Past:
        return self._names.past

    @past.setter
    def past(self, past: Past) -> None:
        self._names.past = past

    def needs_whole_past(self, event: Event) -> bool:
        """Whether the event may reach further back than `past` does."""
        if (kind := event["type"]) in DELTAS or (past := self._names.past).whole:
            return False
        if kind in ("TOOL_CALL_RESULT", "REASONING_ENCRYPTED_VALUE"):
            name = event["toolCallId" if kind == "TOOL_CALL_RESULT" else "entityId"]
            if name in past.call_ids:
                return name not in past.calls and not self._names.find("call", name)
            return self._is_out_of_reach(name)
        is_activity = kind in ("ACTIVITY_SNAPSHOT", "ACTIVITY_DELTA")
        return is_activity and self._is_out_of_reach(event["messageId"])

    def _is_out_of_reach(self, name: str) -> bool:
        return name in self.past.message_ids and name not in self.past.by_id

    def fit(self, event: Event) -> Event | None:
        """The event as the thread has it, or None if it says nothing new.

        Fold `calls.closers_before(event)` first.
        """
        kind = event["type"]
        if stream := _STREAMS.get(kind):
            if stream is CALL:
                return self.calls.go_on(event)
            name = event[stream.key]
            if kind in DELTAS and not event["delta"] and "metadata" not in event:
                return None
            alias = self._names.find(_KINDS.get(stream, ""), name)
            return event | {stream.key: alias} if alias and alias != name else event
        handle = _HANDLERS.get(kind)
        return handle(self, event) if handle else event

    def _open_message(self, event: Event) -> Event:
        kind = "text" if event["type"] == TEXT.opener else "reasoning"
        return event | {"messageId": self._names.message(kind, event["messageId"])}

    def _open_span(self, event: Event) -> Event:
        return event | {"messageId": self._names.span(event["messageId"])}

    def _open_call(self, event: Event) -> Event | None:
        return self.calls.open(event)

    def _result(self, event: Event) -> Event | None:
        if is_stand_in(event | {"id": event["messageId"]}):
            return None
        call_id = self._names.call(event["toolCallId"])
        same = self.calls.resolve(call_id) or self._names.lookup("tool", event["messageId"])
        if same and same.get("toolCallId") == call_id:
            revised = same | pick(event, "content", "metadata")
            return None if revised == same else restating.revise(self._fold, revised)
        message_id = self._names.new_message("tool", event["messageId"])
        fitted = event | {"messageId": message_id, "toolCallId": call_id}
        holder, call = self.past.calls.get(event["toolCallId"], (None, None))
        if holder and call and call["id"] == call_id:
            fitted[NOTE] = {"after": self._place_after(holder)}
        return fitted

    def _place_after(self, holder: Message) -> str | None:
        """The earlier message that a result follows, or None if it opens this run's messages."""
        messages = self.past.messages
        at = next(i for i in reversed(range(len(messages))) if messages[i] is holder) + 1
        while at < len(messages) and messages[at]["role"] in ("tool", "activity"):
            at += 1
        inputs = self._fold.messages[: self._fold.inputs]
        if at == len(messages) and all(message["role"] == "tool" for message in inputs):
            return None
        return str(messages[at - 1]["id"])

    def _activity(self, event: Event) -> Event:
        name = event["messageId"]
        message = self._names.lookup("activity", name)
        if message and message["role"] == "activity":
            return self._aim(event, "messageId", message["id"], message)
        if event["type"] == "ACTIVITY_DELTA":
            return event
        return event | {"messageId": self._names.new_message("activity", name)}

    def _encrypted_value(self, event: Event) -> Event | None:
        name = event["entityId"]
        if event["subtype"] == "tool-call":
            holder, _ = self.past.calls.get(name, (None, None))
            call_id = self._names.call(name)
            return self._aim(
                event, "entityId", call_id, None if call_id in self._fold.calls else holder
            )
        for kind in ("reasoning", "text", "tool"):
            if alias := self._names.find(kind, name):
                return event | {"entityId": alias}
        message = self.past.by_id.get(name)
        if (message or self._fold.by_id.get(name, {})).get("role") == "user":
            return None  # An agent does not write in the user's messages.
        return self._aim(event, "entityId", message["id"], message) if message else event

    def _aim(self, event: Event, key: str, target: str, holder: Message | None) -> Event:
        """Point an event at its target, and attach the message if the fold does not have it."""
        event = event | {key: target}
        if holder and holder["id"] not in self._fold.by_id:
            event[NOTE] = {"earlier": holder}
        return event

    def _subagent(self, event: Event) -> Event:
        event = dict(event)
        if "parentToolCallId" in event:
            event["parentToolCallId"] = self._names.call(event["parentToolCallId"])
        if alias := self._names.find("text", event.get("parentMessageId", "")):
            event["parentMessageId"] = alias
        return event

    def _finish(self, event: Event) -> Event:
        if "outcome" not in event:
            return event
        outcome, call = dict(event["outcome"]), self._names.call
        if outcome["type"] == "success" and "pendingToolCallIds" in outcome:
            outcome["pendingToolCallIds"] = [*map(call, outcome["pendingToolCallIds"])]
        elif outcome["type"] == "interrupt":
            outcome["interrupts"] = [
                each | {"toolCallId": call(each["toolCallId"])} if "toolCallId" in each else each
                for each in outcome["interrupts"]
            ]
        return event | {"outcome": outcome}

    def _state(self, event: Event) -> Event:
        return recap.without_echo(event) if self.past.has_recap else event

    def _snapshot(self, event: Event) -> Event | None:
        return restating.reduce(event, self._fold, self._names)


_HANDLERS: dict[str, Callable[[Intake, Event], Event | None]] = {
    TEXT.opener: Intake._open_message,
    REASONING.opener: Intake._open_message,
    SPAN.opener: Intake._open_span,
    CALL.opener: Intake._open_call,
    "TOOL_CALL_RESULT": Intake._result,
    "ACTIVITY_SNAPSHOT": Intake._activity,
    "ACTIVITY_DELTA": Intake._activity,
    "REASONING_ENCRYPTED_VALUE": Intake._encrypted_value,
    "SUBAGENT_STARTED": Intake._subagent,
    "RUN_FINISHED": Intake._finish,
    "STATE_SNAPSHOT": Intake._state,
    "STATE_DELTA": Intake._state,
    "MESSAGES_SNAPSHOT": Intake._snapshot,
}
