"""Reduces an agent's `MESSAGES_SNAPSHOT` to what it is allowed to change.

Agents trim and summarise their own copy of a conversation, so a snapshot may add messages, update
them, and replace its own run's output, but it removes nothing else and never speaks for the user.
The stored form holds the run's own messages and its changes to earlier ones; a viewer is sent it
with the earlier messages in front.
"""

from collections import Counter, defaultdict

from threadkeep.agui.context import has_whole_arguments, is_stand_in
from threadkeep.agui.events import (
    CALL,
    NOTE,
    REASONING,
    TEXT,
    TEXT_ROLES,
    Event,
    Message,
    ToolCall,
    calls_of,
    copy_message,
    omit,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.names import Names, original

_CLIENT_METADATA = "@ag-ui/client"


def reduce(event: Event, fold: Fold, names: Names) -> Event | None:
    """The snapshot in its stored form, or None if it changes nothing."""
    current = fold.messages
    restated = _Matcher(fold, names).match(event["messages"])
    own = {message["id"] for message in [*current, *(result for _, result in fold.late)]}
    fixed = {message["id"] for message in current[: fold.inputs]}
    edits = dict(fold.edits)
    updates, added = {}, []
    for old, new in restated:
        if old is None:
            added.append(new)
        elif old["id"] in own:
            updates[old["id"]] = _overlay(old, new) if old["id"] in fixed else new
        elif (edited := _overlay(old, new)) != old:
            edits[old["id"]] = edited

    # What is still being written stays as it is, or its next delta would have no place to go.
    for opened in fold.open.values():
        name = opened.opener[opened.stream.key]
        if opened.stream in (TEXT, REASONING, CALL):
            message = fold.calls[name][0] if opened.stream is CALL else fold.by_id[name]
            updates[message["id"]] = message

    roles = {message["role"] for message in event["messages"]}
    messages = [
        updates.get(message["id"], message)
        for message in current
        if message["id"] in updates or message["id"] in fixed or _survives(message, event, roles)
    ] + added
    late = [(after, updates[m["id"]]) for after, m in fold.late if m["id"] in updates]
    if (messages, late, edits) == (current, fold.late, fold.edits):
        return None
    stored = omit(event, "messages", "subagentRunId") | _stored(messages, late, edits)
    if _CLIENT_METADATA in stored.get("metadata", {}):  # It is applied here, not by each client.
        stored["metadata"] = omit(stored["metadata"], _CLIENT_METADATA)
    return stored


def revise(fold: Fold, message: Message) -> Event:
    """A snapshot, in its stored form, that changes one message of any run."""

    def revised(each: Message) -> Message:
        return message if each["id"] == message["id"] else each

    is_own = message["id"] in fold.message_stamps
    return _stored(
        [revised(each) for each in fold.messages],
        [(after, revised(each)) for after, each in fold.late],
        fold.edits if is_own else fold.edits | {message["id"]: message},
    )


def _stored(
    messages: list[Message], late: list[tuple[str, Message]], edits: dict[str, Message]
) -> Event:
    note = {
        "late": [[after, copy_message(result)] for after, result in late],
        "edits": [copy_message(message) for message in edits.values()],
    }
    return {"type": "MESSAGES_SNAPSHOT", "messages": [*map(copy_message, messages)], NOTE: note}


def _survives(message: Message, event: Event, roles: set[str]) -> bool:
    """A client keeps its reasoning and activity through a snapshot that has none of their kind."""
    role = message["role"]
    scope = event.get("metadata", {}).get(_CLIENT_METADATA)
    if role == "activity" and isinstance(scope, dict) and "authoritativeActivityTypes" in scope:
        owned = scope["authoritativeActivityTypes"]
        return owned is not None and not (type(owned) is list and message["activityType"] in owned)
    return role in ("reasoning", "activity") and role not in roles


def _overlay(old: Message, new: Message) -> Message:
    """Update a message, keeping what the agent's copy has lost or was never given."""
    if old["role"] == "user":
        return old
    if not calls_of(old):
        return old | new
    calls = {call["id"]: call for call in calls_of(old)}
    for call in calls_of(new):
        earlier = calls.get(call["id"])
        if earlier is None or has_whole_arguments(earlier):
            calls[call["id"]] = (earlier or {}) | call
    return old | new | {"toolCalls": list(calls.values())}


class _Matcher:
    """Finds the thread's message behind each of a snapshot's, and gives it the thread's ids."""

    def __init__(self, fold: Fold, names: Names) -> None:
        self._fold, self._names, self._past = fold, names, names.past
        self._known: dict[tuple[str, str], list[Message]] = defaultdict(list)
        earlier = [fold.edits.get(message["id"], message) for message in self._past.messages]
        for message in [*earlier, *(result for _, result in fold.late), *fold.messages]:
            self._known[original(message["id"]), message["role"]].append(message)
        self._calls: dict[str, str] = {}
        self._claimed: set[str] = set()

    def match(self, snapshot: list[Message]) -> list[tuple[Message | None, Message]]:
        left = Counter((message["id"], message["role"]) for message in snapshot)
        asked = max((i for i, m in enumerate(snapshot) if m["role"] == "user"), default=0)
        matches: list[tuple[Message | None, Message]] = []
        for index, message in enumerate(snapshot):
            # Where an id was reused, the agent has trimmed the oldest uses, if any.
            key = (message["id"], message["role"])
            known = self._known[key]
            del known[: -left[key]]
            left[key] -= 1
            old = known.pop(0) if known else None
            if old or self._is_addition(message, before_input=index < asked):
                matches.append((old, self._rename(message, old)))
        return matches

    def _is_addition(self, message: Message, *, before_input: bool) -> bool:
        past = self._past
        if message["role"] == "user" or is_stand_in(message["id"]):
            return False
        if not past.whole and message["id"] in past.message_ids:
            return False
        if message["role"] == "tool":
            name = message["toolCallId"]
            call_id = self._calls.get(name) or self._names.call(name)
            if call_id in past.call_ids:
                inputs = self._fold.messages[: self._fold.inputs]
                answered = any(each.get("toolCallId") == call_id for each in inputs)
                return call_id in past.open_calls and not answered
        # An agent that keeps no ids restates the past under new ones.
        return not (before_input and any(_says_the_same(message, each) for each in past.messages))

    def _rename(self, message: Message, old: Message | None) -> Message:
        role = message["role"]
        kind = "text" if role in TEXT_ROLES else role
        renamed = message | {
            "id": old["id"] if old else self._names.new_message(kind, message["id"])
        }
        if calls := calls_of(message):
            known = {original(call["id"]): call["id"] for call in calls_of(old)} if old else {}
            renamed["toolCalls"] = [self._rename_call(call, known) for call in calls]
        elif role == "tool":
            name = message["toolCallId"]
            call_id = self._calls.get(name) or self._names.call(name)
            renamed["toolCallId"] = old["toolCallId"] if old else call_id
        return renamed

    def _rename_call(self, call: ToolCall, known: dict[str, str]) -> ToolCall:
        name = call["id"]
        alias = known.get(name) or self._names.find("call", name)
        if alias is None or alias in self._claimed:
            alias = self._names.new_call(name)
        self._claimed.add(alias)
        self._calls[name] = alias
        return call | {"id": alias}


def _says_the_same(message: Message, earlier: Message) -> bool:
    return (
        message["role"] == earlier["role"]
        and (message.get("content") or "") == (earlier.get("content") or "")
        and [c["id"] for c in calls_of(message)] == [original(c["id"]) for c in calls_of(earlier)]
    )
