"""The one fold: verifies a run's events, builds its messages and state, and knows what is open.

It follows the official client, so that a viewer who is sent the result holds what a viewer who
was sent the events holds. Live runs, history, resuming, stopping and recovery all use it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadkeep.agui import patch
from threadkeep.agui.events import (
    CALL,
    CLOSERS,
    DELTAS,
    NO_STATE,
    NOTE,
    OPENERS,
    REASONING,
    STEP,
    TEXT,
    Event,
    Json,
    Message,
    Stream,
    ToolCall,
    Violation,
    calls_of,
    copy_message,
    messages_in_state,
    pick,
)


@dataclass(slots=True)
class Open:
    """Something that was opened and not yet closed."""

    stream: Stream
    opener: Event
    subagent: str | None
    target: dict[str, Any] = field(default_factory=dict)
    # Deltas that are not in the target yet: adding each as it came would take quadratic time.
    deltas: list[str] = field(default_factory=list)

    def settle(self) -> None:
        if self.deltas:
            text = "".join(self.deltas)
            self.deltas.clear()
            if self.stream is CALL:
                self.target["function"]["arguments"] += text
            else:
                self.target["content"] = self.target.get("content", "") + text


@dataclass(slots=True)
class Subagent:
    opener: Event
    closer: Event | None = None


class Stamp(NamedTuple):
    """When a message or call first appeared, and the name of the subagent that wrote it."""

    time: int
    subagent: str | None


class Fold:
    """One run so far. An event that raises `Violation` changes nothing."""

    def __init__(self, state: Json = NO_STATE) -> None:
        self.state = state
        self.opening: Event = {}
        self.ending: Event | None = None
        self.started_at = self.ended_at = 0
        self.inputs = 0
        self.edits: dict[str, Message] = {}
        # Results that belong in the middle of an earlier run, each after the message named.
        self.late: list[tuple[str, Message]] = []
        # How the agent's view differs from the history, as `agent_view.Differences`.
        self.view: Json = None
        # Whether the state has shown LangGraph removing messages, and no snapshot has followed.
        self.hides_removals = False
        self.questions: list[Event] = []
        self.open: dict[tuple[str, ...], Open] = {}
        self.subagents: dict[str, Subagent] = {}
        self.by_id: dict[str, Message] = {}
        self.calls: dict[str, tuple[Message, ToolCall]] = {}
        self.message_stamps: dict[str, Stamp] = {}
        self.call_stamps: dict[str, Stamp] = {}
        # Why the latest patch that was skipped did not apply, until someone takes that.
        self.skipped: str | None = None
        self._messages: list[Message] = []
        self._cut_short: set[str] = set()
        # The message that the last result followed, and where that went: the next one's way there.
        self._last_result: tuple[Message | None, int] = None, 0
        self._now = 0

    @property
    def messages(self) -> list[Message]:
        """The run's own messages, of which the first `inputs` came with the request."""
        self.settle()
        return self._messages

    def calls_since_text(self) -> list[str]:
        """The calls that the agent ended on. Some agents stream no results, and just go on."""
        calls: list[str] = []
        for message in self.messages[self.inputs :]:
            if message["role"] == "assistant" and message.get("content", "").strip():
                calls.clear()
            calls += [call["id"] for call in calls_of(message)]
        return calls

    def open_messages(self) -> set[str]:
        """The ids of the messages that are still being written."""
        return {
            self.calls[name][0]["id"] if opened.stream is CALL else name
            for (_, name, *_), opened in self.open.items()
            if opened.stream in (TEXT, REASONING, CALL)
        }

    def unfinished(self) -> list[str]:
        """The ids of the messages that the agent has not finished, even if we closed them."""
        return sorted(self._cut_short | self.open_messages())

    def settle(self) -> None:
        """Bring the messages and calls that are open up to date."""
        for opened in self.open.values():
            opened.settle()

    def apply(self, event: Event, time: int = 0) -> None:
        kind = event["type"]
        if self.ending is not None:
            raise Violation(f"{kind} came after {self.ending['type']}")
        if stream := DELTAS.get(kind):
            opened = self._find_open(stream, event)
            opened.deltas.append(event["delta"])
            if "metadata" in event:
                _merge_metadata(opened.target, event)
        elif handle := _HANDLERS.get(kind):
            self._now = time
            handle(self, event)

    def _start(self, event: Event) -> None:
        if self.opening:
            raise Violation("RUN_STARTED came while the run was under way")
        self.opening, self.started_at = event, self._now
        for message in event.get("input", {}).get("messages", []):
            self._messages.append(self._adopt(copy_message(message)))
        self.inputs = len(self._messages)
        self._patch_state({"delta": event.get(NOTE, {}).get("state", [])})

    def _finish(self, event: Event) -> None:
        self.check_closed()
        self._end(event)

    def check_closed(self) -> None:
        left = [f"{o.stream.noun} {o.opener[o.stream.key]!r}" for o in self.open.values()]
        left += [f"subagent {name!r}" for name, s in self.subagents.items() if not s.closer]
        if left:
            raise Violation(f"RUN_FINISHED came while {left[0]} was still open")

    def _end(self, event: Event) -> None:
        self.ending, self.ended_at = event, self._now

    def _open(self, event: Event) -> None:
        stream = OPENERS[event["type"]]
        key = _key(stream, event)
        if key in self.open:
            raise Violation(f"{event['type']}: {stream.noun} {key[1]!r} is open already")
        opened = Open(stream, event, event.get("subagentRunId"))
        if stream is CALL:
            holder, opened.target = self.calls.get(key[1]) or self._add_call(event)
            opened.subagent = holder.get("subagentRunId")
        elif stream in (TEXT, REASONING):
            opened.target = self._message_for(event)
            opened.subagent = opened.target.get("subagentRunId")
        _merge_metadata(opened.target, event)
        self.open[key] = opened

    def _close(self, event: Event) -> None:
        stream = CLOSERS[event["type"]]
        opened = self._find_open(stream, event)
        opened.settle()
        _merge_metadata(opened.target, event)
        if NOTE in event:
            self._cut_short |= self.open_messages()
        del self.open[_key(stream, event)]

    def _find_open(self, stream: Stream, event: Event) -> Open:
        opened = self.open.get(_key(stream, event))
        if opened is None:
            raise Violation(f"{event['type']}: {stream.noun} {event[stream.key]!r} is not open")
        if "subagentRunId" in event:
            _check_subagent(event, opened.subagent)
        return opened

    def _message_for(self, opener: Event) -> Message:
        if message := self.by_id.get(opener["messageId"]):
            _check_subagent(opener, message.get("subagentRunId"))
            return message
        message = {"id": opener["messageId"], "role": opener.get("role", "assistant")}
        message |= {"content": ""} | pick(opener, "subagentRunId")
        if opener["type"] == TEXT.opener:
            message |= pick(opener, "name")
        self._messages.append(self._adopt(message))
        return message

    def _holder_for(self, opener: Event) -> Message:
        parent_id = opener.get("parentMessageId")
        parent = self.by_id.get(parent_id or "")
        if parent:
            _check_subagent(opener, parent.get("subagentRunId"))
            if parent["role"] == "assistant":
                return parent
        holder_id = parent_id if parent_id and not parent else opener["toolCallId"]
        holder = {"id": holder_id, "role": "assistant", **pick(opener, "subagentRunId")}
        self._messages.append(self._adopt(holder))
        return holder

    def _add_call(self, opener: Event) -> tuple[Message, ToolCall]:
        holder = self._holder_for(opener)
        function = {"name": opener["toolCallName"], "arguments": ""}
        call = {"id": opener["toolCallId"], "type": "function", "function": function}
        holder["toolCalls"] = calls_of(holder) or []
        holder["toolCalls"].append(call)
        if holder["id"] not in self.message_stamps:
            self._adopt(holder)
        self.call_stamps.setdefault(call["id"], self._stamp(holder))
        self.calls[call["id"]] = holder, call
        return holder, call

    def _add_result(self, event: Event) -> None:
        result = {"id": event["messageId"], "role": "tool"}
        result |= pick(event, "toolCallId", "content", "subagentRunId", "metadata")
        self._adopt(result)
        note = event.get(NOTE)
        if note and note["after"]:
            self.late.append((note["after"], result))
            return
        messages, holder = self._messages, None
        if note:  # The call closes the run before this one.
            at = 0
        elif event["toolCallId"] in self.calls:
            holder = self.calls[event["toolCallId"]][0]
            last_holder, at = self._last_result
            if holder is not last_holder:
                places = (i for i in reversed(range(len(messages))) if messages[i] is holder)
                at = 1 + next(places, -1)
        else:
            at = len(messages)
        while at < len(messages) and messages[at]["role"] in ("tool", "activity"):
            at += 1
        messages.insert(at, result)
        self._last_result = holder, at

    def _set_activity(self, event: Event) -> None:
        message = self._borrow(event) or self.by_id.get(event["messageId"])
        fields = pick(event, "activityType", "content", "subagentRunId")
        if message is None:
            message = {"id": event["messageId"], "role": "activity"} | fields
            self._messages.append(self._adopt(message))
        elif event.get("replace", True):
            message.pop("subagentRunId", None)
            message |= fields
        _merge_metadata(message, event)

    def _patch_activity(self, event: Event) -> None:
        message = _earlier(event) or self.by_id.get(event["messageId"])
        if message is None or message["role"] != "activity":
            self.skipped = "no activity message has its id"
            return
        _check_subagent(event, message.get("subagentRunId"))
        changes: Message = {}
        try:
            content = patch.apply(message["content"], event["patch"])
        except patch.PatchFailed as failure:
            self.skipped = str(failure)
        else:
            if not isinstance(content, dict):
                raise Violation("ACTIVITY_DELTA: the content must stay an object")
            changes = {"content": content, "activityType": event["activityType"]}
        message = self._borrow(event) or message
        message |= changes
        _merge_metadata(message, event)

    def _set_encrypted_value(self, event: Event) -> None:
        if (earlier := _earlier(event)) and earlier["role"] != "activity":
            _check_subagent(event, earlier.get("subagentRunId"))
        self._borrow(event)
        if event["subtype"] == "tool-call":
            holder, target = self.calls.get(event["entityId"], (None, None))
        else:
            holder = target = self.by_id.get(event["entityId"])
        if holder and target and holder["role"] != "activity":
            _check_subagent(event, holder.get("subagentRunId"))
            target["encryptedValue"] = event["encryptedValue"]

    def _set_state(self, event: Event) -> None:
        self.state = event["snapshot"]
        self.hides_removals |= _shows_removal(self.state)

    def _patch_state(self, event: Event) -> None:
        try:
            self._set_state({"snapshot": patch.apply(self.state, event["delta"])})
        except patch.PatchFailed as failure:
            self.skipped = str(failure)

    def _replace_messages(self, event: Event) -> None:
        """Take a snapshot in its stored form: all of this run's messages, and its changes."""
        self.settle()
        self.by_id, self.calls = {}, {}
        note = event[NOTE]
        self._messages = [self._adopt(copy_message(m)) for m in event["messages"]]
        self.late = [(after, self._adopt(copy_message(m))) for after, m in note["late"]]
        self.edits = {m["id"]: self._index(copy_message(m)) for m in note["edits"]}
        self.view, self.hides_removals = note.get("view"), False
        for (_, target_id, *_), opened in self.open.items():
            if opened.stream is CALL and target_id in self.calls:
                opened.target = self.calls[target_id][1]
            elif opened.stream in (TEXT, REASONING):
                opened.target = self.by_id.get(target_id, {})

    def _start_subagent(self, event: Event) -> None:
        subagent_id, parent_id = event["subagentRunId"], event.get("parentSubagentRunId")
        if subagent_id in self.subagents:
            raise Violation(f"SUBAGENT_STARTED: {subagent_id!r} was started already")
        if parent_id is not None and parent_id not in self.subagents:
            raise Violation(f"SUBAGENT_STARTED: its parent {parent_id!r} was never started")
        self.subagents[subagent_id] = Subagent(event)

    def _end_subagent(self, event: Event) -> None:
        subagent = self.subagents.get(event["subagentRunId"])
        if subagent is None or subagent.closer:
            raise Violation(f"{event['type']}: subagent {event['subagentRunId']!r} is not open")
        subagent.closer = event

    def _note_question(self, event: Event) -> None:
        if event["name"] == "on_interrupt":  # How LangGraph asks, when not by a run's outcome.
            self.questions.append(event)

    def _borrow(self, event: Event) -> Message | None:
        """Take over the earlier run's message that the event is the first to change."""
        if not (earlier := _earlier(event)):
            return None
        message = self._index(copy_message(earlier))
        self.edits[message["id"]] = message
        return message

    def _adopt(self, message: Message) -> Message:
        stamp = self._stamp(message)
        self.message_stamps.setdefault(message["id"], stamp)
        for call in calls_of(message):
            self.call_stamps.setdefault(call["id"], stamp)
        return self._index(message)

    def _stamp(self, message: Message) -> Stamp:
        subagent = self.subagents.get(message.get("subagentRunId", ""))
        return Stamp(self._now, subagent.opener["name"] if subagent else None)

    def _index(self, message: Message) -> Message:
        self.by_id[message["id"]] = message
        for call in calls_of(message):
            self.calls[call["id"]] = (message, call)
        return message


_HANDLERS: dict[str, Callable[[Fold, Event], None]] = {
    **dict.fromkeys(OPENERS, Fold._open),
    **dict.fromkeys(CLOSERS, Fold._close),
    "RUN_STARTED": Fold._start,
    "RUN_FINISHED": Fold._finish,
    "RUN_ERROR": Fold._end,
    "TOOL_CALL_RESULT": Fold._add_result,
    "ACTIVITY_SNAPSHOT": Fold._set_activity,
    "ACTIVITY_DELTA": Fold._patch_activity,
    "REASONING_ENCRYPTED_VALUE": Fold._set_encrypted_value,
    "STATE_SNAPSHOT": Fold._set_state,
    "STATE_DELTA": Fold._patch_state,
    "MESSAGES_SNAPSHOT": Fold._replace_messages,
    "SUBAGENT_STARTED": Fold._start_subagent,
    "SUBAGENT_FINISHED": Fold._end_subagent,
    "SUBAGENT_ERROR": Fold._end_subagent,
    "CUSTOM": Fold._note_question,
}


def _key(stream: Stream, event: Event) -> tuple[str, ...]:
    if stream is STEP and "subagentRunId" in event:  # Each subagent has step names of its own.
        return stream.opener, event[stream.key], event["subagentRunId"]
    return stream.opener, event[stream.key]


def _shows_removal(state: Json) -> bool:
    return any(isinstance(m, dict) and m.get("type") == "remove" for m in messages_in_state(state))


def _earlier(event: Event) -> Message | None:
    return event[NOTE]["earlier"] if NOTE in event else None


def _check_subagent(event: Event, subagent: str | None) -> None:
    if event.get("subagentRunId", subagent) != subagent:
        owner = "the main agent" if subagent is None else f"subagent {subagent!r}"
        raise Violation(f"{event['type']}: subagentRunId differs, as its target belongs to {owner}")


def _merge_metadata(target: dict[str, Any], event: Event) -> None:
    if "metadata" in event:
        target["metadata"] = target.get("metadata", {}) | event["metadata"]
