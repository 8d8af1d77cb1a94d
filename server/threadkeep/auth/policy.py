"""What an end user may see and write. All that reaches a caller, or comes from one, passes here.

Three things are *private*: instructions, which are system and developer messages; a backend's
`forwardedProps`; and the state's keys that the operator has named. An agent may restate any of
them in its state or in an event of its own, so open JSON is searched for them at any depth.

The policy fails closed. An event goes out unread only if it is known to be part of a message that
is no instruction, and a record that does not say who sent it is taken to be a backend's when it is
read, and an end user's when it is obeyed.
"""

import re
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from threadkeep.agui import codec, patch, transcript
from threadkeep.agui.events import (
    CLOSERS,
    DELTAS,
    INSTRUCTION_ROLES,
    NOTE,
    OPENERS,
    TEXT,
    Event,
    Json,
    Message,
    omit,
    pick,
    public,
)
from threadkeep.model.run import Run
from threadkeep.model.summary import Opening, Summary
from threadkeep.model.thread import Sender, Thread

_MESSAGE_EVENTS = frozenset(
    {*OPENERS, *DELTAS, *CLOSERS}
    | {"TOOL_CALL_RESULT", "ACTIVITY_SNAPSHOT", "ACTIVITY_DELTA", "REASONING_ENCRYPTED_VALUE"}
)
_TEXT_EVENTS = (TEXT.opener, TEXT.delta, TEXT.closer)
# The one field of each that is not open JSON.
_OWN_FIELDS = {
    "STATE_SNAPSHOT": "snapshot",
    "MESSAGES_SNAPSHOT": "messages",
    "RUN_STARTED": "input",
}
_ERRORS = ("RUN_ERROR", "SUBAGENT_ERROR")
_WITHHELD = "The agent failed. Its message is not shown, as it may quote private input."

_PROPS = frozenset({"forwardedProps", "forwarded_props"})
# Of a request's forwardedProps, these only say whom it is for.
_IDENTITY = ("userId", "appName")
# How AG-UI, OpenAI, LangChain and Pydantic AI each mark an instruction, and where its text is.
_ROLE_KEYS = ("role", "type", "part_kind")
_ROLES = frozenset({*INSTRUCTION_ROLES, "system-prompt", "systemmessage", "systemmessagechunk"})
_TEXT_KEYS = frozenset({"content", "parts", "text", "data", "kwargs"})
# JSON without a match holds no instruction and no forwardedProps.
_SUSPECT = re.compile(rb'"(system|developer|forwarded)', re.IGNORECASE)


class Policy(msgspec.Struct, frozen=True):
    """A trusted caller, which is a backend, sees and may write everything."""

    is_trusted: bool
    private_keys: frozenset[str]

    @classmethod
    def of(cls, sender: Sender, private_keys: Collection[str]) -> Policy:
        return cls(sender == "backend", frozenset(private_keys))

    @property
    def sender(self) -> Sender:
        return "backend" if self.is_trusted else "end user"

    # Reading

    def messages(self, messages: list[Message]) -> list[Message]:
        if self.is_trusted:
            return messages
        return [message for message in messages if message["role"] not in INSTRUCTION_ROLES]

    def body(self, body: bytes) -> bytes:
        """Messages as JSON. That is our own encoding, so most can be passed on unread."""
        if self.is_trusted or not transcript.has_instructions(body):
            return body
        return transcript.body_of(self.messages(transcript.messages_in([body])))

    def state(self, state: Json) -> Json:
        if self.is_trusted:
            return state
        if isinstance(state, dict) and not self.private_keys.isdisjoint(state):
            state = omit(state, *self.private_keys)
        return _scrub(state, _PROPS) if _is_suspect(state) else state

    def event(self, event: Event) -> Event | None:
        """An event that needs no knowledge of its run. `Screen` takes the others too."""
        kind = event["type"]
        if self.is_trusted:
            return public(event)
        if kind in ("RAW", "STATE_DELTA"):
            return None
        if kind in _ERRORS and NOTE in event:
            kept = pick(event, "type", "code", "subagentRunId", "timestamp", "usage")
            return kept | {"message": _WITHHELD}
        event = omit(event, NOTE, "rawEvent")
        if kind in _MESSAGE_EVENTS:
            return event
        own = _OWN_FIELDS.get(kind, "")
        shown = {name: self._open_json(value) for name, value in omit(event, own).items()}
        if kind == "STATE_SNAPSHOT":
            shown["snapshot"] = self.state(event["snapshot"])
        elif kind == "MESSAGES_SNAPSHOT" and "messages" in event:
            shown["messages"] = self.messages(event["messages"])
        elif kind == "RUN_STARTED" and "input" in event:
            shown["input"] = event["input"] | {
                "messages": self.messages(event["input"]["messages"])
            }
        return shown

    def summary(self, summary: Summary) -> Summary:
        if self.is_trusted:
            return summary
        summary = replace(summary, ending=summary.ending and self.event(summary.ending))
        if summary.sender == "end user":
            return summary
        # Any answer but a list of entries came in `forwardedProps.command`.
        is_entries = isinstance(summary.resume, list) and all(
            isinstance(entry, dict) and "interruptId" in entry for entry in summary.resume
        )
        resume = self._open_json(summary.resume) if is_entries else None
        return replace(summary, forwarded_props=None, resume=resume)

    def private_metadata(self, thread: Thread) -> Json:
        return thread.private_metadata if self.is_trusted else None

    def queued(self, request: dict[str, Json]) -> dict[str, Json]:
        """A request in the queue."""
        if self.is_trusted:
            return public(request)
        return {"messages": self.messages(request["messages"])}

    # Writing

    @property
    def instruction_roles(self) -> Collection[str]:
        """The roles of the instructions that the caller may give."""
        return INSTRUCTION_ROLES if self.is_trusted else ()

    def accept_input(self, run_input: dict[str, Json]) -> dict[str, Json]:
        """LangGraph merges `forwardedProps` into its state, and an answer may end up there."""
        if self.is_trusted:
            return run_input
        written = pick(run_input, "forwardedProps", "resume")
        return run_input | {name: self._open_json(value) for name, value in written.items()}

    def accept_state(self, stored: Json, given: Json) -> Json:
        """The state that a caller brought, with what is private as it is stored."""
        if self.is_trusted:
            return given
        return _with_hidden(stored, self.state(stored), self.state(given))

    def _open_json(self, value: Json) -> Json:
        if self.private_keys or _is_suspect(value):
            return _scrub(value, _PROPS | self.private_keys)
        return value


class Screen:
    """One run's events, in order, as a caller may see them."""

    def __init__(self, policy: Policy, run: Run, position: int) -> None:
        self._policy, self._run = policy, run
        # The whole state at a position in the log. It catches up when a patch needs it.
        is_at_end = position == run.log.end
        self._position = position if is_at_end else 0
        self._state = run.fold.state if is_at_end else run.state_before
        self._is_plain: bool | None = None

    def show(self, event: Event, end: int = 0) -> Event | None:
        """`end` is the position after the event, if that is a patch to the state."""
        if not self._policy.is_trusted:
            if _is_instruction(event, self._run):
                return None
            if event["type"] == "STATE_DELTA":
                changes = self.delta(event["delta"], end)
                rest = pick(event, "type", "timestamp", "subagentRunId")
                return rest | {"delta": changes} if changes else None
        return self._policy.event(event)

    def delta(self, changes: patch.Patch, end: int) -> patch.Patch:
        """What the patch that ends at a position does to the state that the caller holds."""
        if self._policy.is_trusted:
            return changes
        self._catch_up(end - 1)
        before, self._position = self._state, end
        if self._is_plain is None:
            self._is_plain = self._policy.state(before) is before
        with suppress(patch.PatchFailed):
            self._state = patch.apply(before, changes)
        if self._is_plain and not _is_suspect(changes) and not self._names_private(changes):
            return changes
        self._is_plain = None
        return patch.diff(self._policy.state(before), self._policy.state(self._state))

    def _names_private(self, changes: patch.Patch) -> bool:
        """Whether a patch may bring a private key, or turn something into an instruction."""
        keys = self._policy.private_keys
        return any(
            not (parts := patch.parts_of(each["path"]))
            or parts[0] in keys
            or parts[-1] in _PROPS
            or each["op"] in ("move", "copy")
            for each in changes
        )

    def _catch_up(self, position: int) -> None:
        behind = position - self._position
        for entry in self._run.log.since(self._position, behind) if behind > 0 else ():
            if entry.end > position:
                break
            event = entry.event
            if event["type"] == "STATE_SNAPSHOT":
                self._state, self._is_plain = event["snapshot"], None
            elif event["type"] in ("STATE_DELTA", "RUN_STARTED"):
                is_patch = event["type"] == "STATE_DELTA"
                changes = event["delta"] if is_patch else Opening.of(self._run.fold).state
                with suppress(patch.PatchFailed):
                    self._state, self._is_plain = patch.apply(self._state, list(changes)), None


def is_public(event: Event, run: Run) -> bool:
    """Whether end users see the event just as backends do."""
    return (
        event["type"] in _MESSAGE_EVENTS
        and "rawEvent" not in event
        and not (run.instructions and _is_instruction(event, run))
    )


def has_private_input(
    run_input: dict[str, Json], given_props: Json, sender: Sender, private_keys: Collection[str]
) -> bool:
    """Whether an agent is given something that its errors must not quote to end users."""
    props = omit(given_props, *_IDENTITY) if isinstance(given_props, dict) else given_props
    end_user, state = Policy.of("end user", private_keys), run_input["state"]
    return (
        bool(props and sender != "end user")
        or any(message["role"] in INSTRUCTION_ROLES for message in run_input["messages"])
        or end_user.state(state) != state
    )


def withhold_if_error(event: Event) -> Event:
    """Mark an agent's error, in a run with private input, as one for backends only."""
    return event | {NOTE: {"private": True}} if event["type"] in _ERRORS else event


def _is_instruction(event: Event, run: Run) -> bool:
    return event["type"] in _TEXT_EVENTS and event["messageId"] in run.instructions


def _is_suspect(value: Json) -> bool:
    return isinstance(value, dict | list) and _SUSPECT.search(codec.encode(value)) is not None


def _is_restated_instruction(value: Json) -> bool:
    """A person's `{"role": "developer"}` is not one, as it has no text."""
    if not isinstance(value, dict) or _TEXT_KEYS.isdisjoint(value):
        return False
    marks = [value.get(key) for key in _ROLE_KEYS]
    if "lc" in value and isinstance(value.get("id"), list):  # LangChain's serialised objects.
        marks += value["id"][-1:]
    return any(isinstance(mark, str) and mark.lower() in _ROLES for mark in marks)


def _is_hidden_item(item: Json, key: str) -> bool:
    """LangChain also takes `[role, text]` for a message."""
    is_pair = key == "messages" and isinstance(item, list) and len(item) == 2
    return _is_restated_instruction({"role": item[0], "text": ""} if is_pair else item)


def _scrub(value: Json, hidden_keys: frozenset[str], key: str = "") -> Json:
    """The value less all instructions and these keys, at any depth."""
    if isinstance(value, list):
        return [_scrub(item, hidden_keys) for item in value if not _is_hidden_item(item, key)]
    if not isinstance(value, dict):
        return value
    if _is_restated_instruction(value):
        return {}
    return {
        name: _scrub(item, hidden_keys, name)
        for name, item in value.items()
        if name not in hidden_keys and not _is_restated_instruction(item)
    }


def _with_hidden(stored: Json, visible: Json, given: Json, key: str = "") -> Json:
    """`given`, which is a changed copy of `visible`, with what `stored` has beyond that."""
    if stored == visible:
        return given
    if given == visible or type(given) is not type(stored) or _is_restated_instruction(stored):
        return stored
    if isinstance(stored, dict):
        return given | {
            name: _with_hidden(value, visible[name], given.get(name), name)
            if name in visible
            else value
            for name, value in stored.items()
            if name not in visible or value != visible[name]
        }
    merged, shown = list(given), iter(visible)
    for at, item in enumerate(stored):
        if _is_hidden_item(item, key):
            merged.insert(at, item)
        elif item != (seen := next(shown)):
            merged[at : at + 1] = [_with_hidden(item, seen, next(iter(merged[at:]), None))]
    return merged
