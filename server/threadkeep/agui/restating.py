"""Reduces an agent's `MESSAGES_SNAPSHOT` to what it changes, in the history and in its own view.

In the history, a snapshot may add to the current turn and rewrite its own run's text. It removes no
result and no earlier message, never speaks for the user, and leaves the order as it was streamed.
The stored form holds the run's own messages and its changes to earlier ones; a viewer is sent it
with the earlier messages in front.
"""

import msgspec

from threadkeep.agui import differences
from threadkeep.agui.agent_view import AgentView, Differences, Held
from threadkeep.agui.context import has_whole_arguments
from threadkeep.agui.events import (
    INSTRUCTION_ROLES,
    NOTE,
    TEXT_ROLES,
    Event,
    Json,
    Message,
    ToolCall,
    calls_of,
    copy_message,
    omit,
    pick,
)
from threadkeep.agui.fold import Fold
from threadkeep.agui.matching import Match, match
from threadkeep.agui.names import Names
from threadkeep.agui.outlasting import still_removed
from threadkeep.agui.regrouping import regrouped

_CLIENT_METADATA = "@ag-ui/client"
# What a snapshot cannot change in the history of a message that its run did not write.
_SETTLED = ("id", "content", "toolCalls", "toolCallId")


def reduce(event: Event, fold: Fold, names: Names) -> Event | None:
    """The snapshot in its stored form, or None if it changes nothing."""
    restating = _Restating(event, fold, names)
    messages, late, edits = restating.messages, restating.late, restating.edits
    view = msgspec.to_builtins(restating.view_differences()) or None
    if (messages, late, edits, view) == (fold.messages, fold.late, fold.edits, fold.view):
        return None
    stored = omit(event, "messages", "subagentRunId") | _stored(messages, late, edits, view)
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
        fold.view,
    )


def _stored(
    messages: list[Message], late: list[tuple[str, Message]], edits: dict[str, Message], view: Json
) -> Event:
    note = {
        "late": [[after, copy_message(result)] for after, result in late],
        "edits": [copy_message(message) for message in edits.values()],
    } | ({"view": view} if view else {})
    return {"type": "MESSAGES_SNAPSHOT", "messages": [*map(copy_message, messages)], NOTE: note}


def _kind_of(message: Message) -> str:
    return "text" if message["role"] in TEXT_ROLES else str(message["role"])


class _Restating:
    """Works out the run's `messages`, `late` results and `edits` after a snapshot."""

    def __init__(self, event: Event, fold: Fold, names: Names) -> None:
        self._event, self._fold, self._names = event, fold, names
        self._past, self._view = names.past, names.past.view
        self._roles = {message["role"] for message in event["messages"]}
        output = fold.messages[fold.inputs :]
        written = [*(result for _, result in fold.late), *output]
        self._own = {message["id"] for message in written}
        self._answered = {m["toolCallId"] for m in fold.by_id.values() if m["role"] == "tool"}
        # What is still being written stays as it is, or its next delta would have no place to go.
        self._unfinished = fold.open_messages()

        known = self._known(fold.by_id, written)
        self._matches = match(event["messages"], known, self._view)
        self._call_ids: dict[str, str] = {}
        self._new_calls: set[str] = set()
        self._name_calls()
        self._by_key = {each.held.key: each for each in self._matches if each.held}
        for key in self._own & self._by_key.keys():
            message = self._by_key[key].message
            names.rename(_kind_of(message), message["id"], key)
        self._calls = {c["id"]: c for each in self._matches for c in calls_of(each.message)}
        self._regrouped = regrouped(known, self._matches)

        inputs = [self._settled(message) for message in fold.messages[: fold.inputs]]
        self.messages = [*inputs, *filter(None, map(self._rewritten, output)), *self._additions()]
        self.late = [(after, self._settled(result)) for after, result in fold.late]
        self.edits = dict(fold.edits)
        for held in known:
            is_earlier = held.is_in_history and held.key not in fold.message_stamps
            if is_earlier and (edited := self._settled(held.stored)) != held.stored:
                self.edits[held.key] = edited

    def view_differences(self) -> Differences:
        written = [*(result for _, result in self.late), *self.messages[self._fold.inputs :]]
        now = self.edits | {message["id"]: message for message in self.messages}
        known = latest = self._known(now, written)
        if self._fold.view:
            earlier = msgspec.convert(self._fold.view, Differences)
            earlier.removed = still_removed(earlier.removed, known, self._by_key)
            latest = list(AgentView.changed(known, self._names.run_number, earlier))
        found = differences.between(known, latest, self._matches, self._past, self._unfinished)
        found.call_ids = differences.adopted(self._call_ids, self._view.call_ids)
        return found

    def _known(self, now: dict[str, Message], written: list[Message]) -> list[Held]:
        """The view before the run, with its messages as they are now, and then the run's own."""
        number = self._names.run_number
        return [
            msgspec.structs.replace(held, stored=now[key]) if (key := held.key) in now else held
            for held in self._view
        ] + [Held(message, number, number) for message in written]

    def _name_calls(self) -> None:
        """Give the snapshot's calls the thread's ids."""
        named: dict[str, str] = {}
        for each in self._matches:
            message = each.message
            if message["role"] == "tool":
                name = message["toolCallId"]
                found = each.held.stored["toolCallId"] if each.held else named.get(name)
                each.message = message | {"toolCallId": found or self._names.call(name)}
            elif calls := calls_of(message):
                ids = [
                    self._name_call(call["id"], known, each.is_current)
                    for call, known in zip(calls, each.call_ids, strict=True)
                ]
                named |= {call["id"]: name for call, name in zip(calls, ids, strict=True)}
                calls = [call | {"id": name} for call, name in zip(calls, ids, strict=True)]
                each.message = message | {"toolCalls": calls}

    def _name_call(self, name: str, known: str | None, is_current: bool) -> str:
        if known is None and is_current:
            self._new_calls.add(known := self._names.new_call(name))
        elif known and name != self._view.call_id_of(known):
            self._call_ids[known] = name
            if is_current:
                self._names.rename("call", name, known)
        return known or name

    def _fresh_calls(self, message: Message) -> list[ToolCall]:
        return [call for call in calls_of(message) if call["id"] in self._new_calls]

    def _settled(self, old: Message) -> Message:
        """A message that keeps what it says, with whatever else the snapshot knows of it."""
        found = self._by_key.get(old["id"])
        if found is None or old["role"] == "user" or old["role"] in INSTRUCTION_ROLES:
            return old
        if old["role"] == "activity":
            return old | omit(found.message, "id")
        calls = [*map(self._settled_call, calls_of(old)), *self._fresh_calls(found.message)]
        return old | omit(found.message, *_SETTLED) | ({"toolCalls": calls} if calls else {})

    def _settled_call(self, call: ToolCall) -> ToolCall:
        """Whoever approves a call may have changed its arguments."""
        is_open = call["id"] in self._past.open_calls and has_whole_arguments(call)
        return call | omit(self._calls.get(call["id"], {}), *(() if is_open else ["function"]))

    def _rewritten(self, old: Message) -> Message | None:
        """One of the run's own messages, or None if the snapshot takes it back."""
        key, found = old["id"], self._by_key.get(old["id"])
        if key in self._unfinished:
            return old
        if old["role"] == "tool":
            return self._settled(old)
        if found is None and self._survives(old):
            return old
        new = found.message if found else omit(old, "content")
        if key in self._regrouped.keys or found in self._regrouped.matches:
            new = omit(new, "content") | pick(old, "content")
        calls = [
            self._calls.get(call["id"], call)
            for call in calls_of(old)
            if call["id"] in self._calls or call["id"] in self._answered
        ] + (self._fresh_calls(new) if found else [])
        if found is None and not (calls or new.get("content")):
            return None
        if calls or calls_of(new):
            new = omit(new, "toolCalls") | ({"toolCalls": calls} if calls else {})
        return new | {"id": key}

    def _survives(self, message: Message) -> bool:
        """A client keeps reasoning and activity through a snapshot that has none of their kind."""
        role = message["role"]
        scope = self._event.get("metadata", {}).get(_CLIENT_METADATA)
        if role == "activity" and isinstance(scope, dict) and "authoritativeActivityTypes" in scope:
            owned = scope["authoritativeActivityTypes"]
            kind = message["activityType"]
            return owned is not None and not (type(owned) is list and kind in owned)
        return role in ("reasoning", "activity") and role not in self._roles

    def _additions(self) -> list[Message]:
        """What the snapshot has of the current turn that was never streamed."""
        added = []
        for each in self._matches:
            if message := self._unstreamed(each):
                name = self._names.new_message(_kind_of(message), message["id"])
                added.append(message | {"id": name})
                each.held = each.held or Held(added[-1], self._names.run_number)
        return added

    def _unstreamed(self, found: Match) -> Message | None:
        message, past = found.message, self._past
        if found.held:
            # Its id was that of streamed text, which the snapshot has in another message.
            is_displaced = found.held.key in self._own & self._regrouped.keys
            is_new = found not in self._regrouped.matches and message.get("content")
            is_new = is_new and message["content"] != found.held.stored.get("content")
            return omit(message, "toolCalls") if is_displaced and is_new else None
        if message["role"] == "tool":
            call_id = message["toolCallId"]
            is_open = call_id in past.open_calls
            is_own = found.is_current and call_id not in past.call_ids
            return message if (is_open or is_own) and call_id not in self._answered else None
        if message["role"] == "activity":
            return None if message["id"] in past.message_ids and not found.is_current else message
        if not found.is_current or message["role"] not in ("assistant", "reasoning"):
            return None
        calls = self._fresh_calls(message)
        if found not in self._regrouped.matches and calls == calls_of(message):
            return message
        rest = omit(message, "toolCalls", *(["content"] * (found in self._regrouped.matches)))
        rest |= {"toolCalls": calls} if calls else {}
        return rest if calls or rest.get("content") else None
