"""Makes one call of a tool call that an agent opens more than once.

That happens when the chunks of two calls interleave, and when a call is announced again once it
is approved. Viewers must not see it: clients up to 1.0.3 append to a reopened call's arguments,
and later ones replace them. So a call whose JSON is unfinished is kept open, and any other is
completed by a snapshot.
"""

from dataclasses import dataclass, field

from threadkeep.agui import codec, restating
from threadkeep.agui.events import (
    CALL,
    NOTE,
    Event,
    Message,
    ToolCall,
    Violation,
    calls_of,
    copy_message,
    pick,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.names import Names

# Every call must be closed before these, or they would not have the same effect.
_SETTLING = frozenset({"RUN_FINISHED", "MESSAGES_SNAPSHOT", "SUBAGENT_FINISHED", "SUBAGENT_ERROR"})


@dataclass
class _Repeat:
    """A closed call that the agent has opened again, and the arguments since."""

    holder: Message
    call_id: str
    opener: Event
    deltas: list[str] = field(default_factory=list)


class Calls:
    """Fits the events of tool calls. Its keys are the agent's ids."""

    def __init__(self, fold: Fold, names: Names) -> None:
        self._fold, self._names = fold, names
        self._repeats: dict[str, _Repeat] = {}
        # The closers that were held back.
        self._closers: dict[str, Event] = {}
        # The calls that the agent has given a result in this run, by the thread's ids.
        self._resolved: set[str] = set()
        # Calls that the caller has answered, announced again with other arguments. A result shows
        # that it was the same call. A run that ends without one was asking anew, under an old id.
        self._doubtful: dict[str, _Repeat] = {}

    def open(self, event: Event) -> Event | None:
        name, names = event["toolCallId"], self._names
        alias = names.find("call", name)
        if name in self._repeats:
            raise Violation(f"{CALL.opener}: tool call {name!r} is open already")
        if alias and (CALL.opener, alias) in self._fold.open and name not in self._closers:
            return event | {"toolCallId": alias}  # For the fold to refuse.
        if found := self._reopened(event, alias):
            holder, call = found
            event = event | {"toolCallId": call["id"]}
            if self._closers.pop(name, None):
                return _metadata_of(event)
            if call["id"] == alias and not call["function"]["arguments"]:
                return event | (
                    {"parentMessageId": holder["id"]} if "parentMessageId" in event else {}
                )
            self._repeats[name] = _Repeat(holder, call["id"], event | {"toolCallId": name})
            return None
        return self._open_new(event)

    def _open_new(self, event: Event) -> Event:
        name, names, parent = event["toolCallId"], self._names, None
        if event.get("parentMessageId"):
            event = event | {"parentMessageId": names.message("text", event["parentMessageId"])}
            parent = self._fold.by_id.get(event["parentMessageId"], {"role": "assistant"})
        names_message = parent is None or parent["role"] != "assistant"
        return event | {"toolCallId": names.new_call(name, names_message=names_message)}

    def go_on(self, event: Event) -> Event | None:
        """Fit a call's delta or closer."""
        kind, name = event["type"], event["toolCallId"]
        if name in self._closers:
            raise Violation(f"{kind}: tool call {name!r} is not open")
        if name in self._repeats:
            if kind == CALL.closer:
                repeat = self._repeats.pop(name)
                revision = self._complete(repeat)
                if revision and self._callers_answer(repeat.call_id):
                    self._doubtful[name] = repeat
                    return None
                return revision
            self._repeats[name].deltas.append(event["delta"])
            return None
        event = event | {"toolCallId": self._names.find("call", name) or name}
        if kind == CALL.delta:
            return event if event["delta"] or "metadata" in event else None
        if opened := self._fold.open.get((CALL.opener, event["toolCallId"])):
            opened.settle()
            if _is_unfinished(opened.target["function"]["arguments"]):
                self._closers[name] = pick(event, "type", "toolCallId", "subagentRunId")
                return _metadata_of(event)
        return event

    def closers_before(self, event: Event) -> list[Event]:
        """The closers that can be held back no longer."""
        kind, name = event["type"], event.get("toolCallId")
        if kind == "RUN_FINISHED":
            doubtful, self._doubtful = self._doubtful.values(), {}
            return self.closers() + [each for call in doubtful for each in self._as_new(call)]
        if kind == "TOOL_CALL_RESULT" and name in self._doubtful:
            revision = self._complete(self._doubtful.pop(name))
            return [revision] if revision else []
        if kind in _SETTLING:
            return self.closers()
        is_other = kind == CALL.opener and not self._reopened(
            event, self._names.find("call", event["toolCallId"])
        )
        if (is_other or kind == "TOOL_CALL_RESULT") and name in self._closers:
            return [self._closers.pop(name)]
        return []

    def closers(self) -> list[Event]:
        closers, self._closers = self._closers, {}
        return list(closers.values())

    def resolve(self, call_id: str) -> Message | None:
        """Note the agent's result for a call. Gives the caller's answer that it replaces, if any.

        With Agno, the caller's result only confirms a call, which the agent then carries out.
        """
        self._resolved.add(call_id)
        return self._callers_answer(call_id)

    def _callers_answer(self, call_id: str) -> Message | None:
        inputs = self._fold.messages[: self._fold.inputs]
        return next((m for m in inputs if m.get("toolCallId") == call_id), None)

    def _is_confirmed(self, call: ToolCall) -> bool:
        """Whether the caller has answered a call of the agent's own, which has yet to run."""
        offered = self._fold.opening.get(NOTE, {}).get("tools", ())
        is_own = call["function"]["name"] not in offered
        return (
            is_own and call["id"] not in self._resolved and bool(self._callers_answer(call["id"]))
        )

    def _as_new(self, repeat: _Repeat) -> list[Event]:
        opener = self._open_new(repeat.opener)
        ids = pick(opener, "toolCallId", "subagentRunId")
        delta = {"type": CALL.delta, **ids, "delta": "".join(repeat.deltas)}
        return [opener, delta, {"type": CALL.closer, **ids}]

    def _reopened(self, opener: Event, alias: str | None) -> tuple[Message, ToolCall] | None:
        """The call without a result that an opener means again, and its message."""
        fold, past = self._fold, self._names.past
        if alias:
            found = fold.calls.get(alias)
            parent = opener.get("parentMessageId")
            if found and parent and self._names.find("text", parent) != found[0]["id"]:
                return None
        else:
            found = past.calls.get(opener["toolCallId"])
            if found and self._is_confirmed(found[1]):
                return found if found[1]["function"]["name"] == opener["toolCallName"] else None
            if found and found[1]["id"] not in past.open_calls:
                return None
        if not found or found[1]["function"]["name"] != opener["toolCallName"]:
            return None
        is_answered = any(m.get("toolCallId") == found[1]["id"] for m in fold.by_id.values())
        return None if is_answered else found

    def _complete(self, repeat: _Repeat) -> Event | None:
        self._fold.settle()
        holder = copy_message(self._fold.by_id.get(repeat.holder["id"], repeat.holder))
        call = next((each for each in calls_of(holder) if each["id"] == repeat.call_id), None)
        if call is None or not (new := "".join(repeat.deltas)):
            return None
        old = call["function"]["arguments"]
        is_own = repeat.call_id in self._fold.call_stamps
        # Whole arguments cannot go on with other whole ones. They are being restated.
        is_restated = not is_own or (_is_whole(old) and _is_whole(new))
        call["function"]["arguments"] = new if is_restated else old + new
        return None if is_restated and new == old else restating.revise(self._fold, holder)


def _metadata_of(event: Event) -> Event | None:
    """What is left of an opener or closer that is not passed on."""
    if "metadata" not in event:
        return None
    return {"type": CALL.delta, "delta": ""} | pick(
        event, "toolCallId", "subagentRunId", "metadata"
    )


def _is_whole(arguments: str) -> bool:
    return arguments.rstrip().endswith(("}", "]")) and codec.is_json(arguments)


def _is_unfinished(arguments: str) -> bool:
    return arguments.lstrip().startswith(("{", "[")) and not _is_whole(arguments)
