"""The words that the rest of the package shares."""

import re
from typing import Any, NamedTuple

Json = Any
Event = dict[str, Any]
Message = dict[str, Any]
ToolCall = dict[str, Any]

# What we speak, to agents and to viewers, whatever they declare.
PROTOCOL_VERSION = "1.0"

# A key that only stored events have. It holds what the fold must know of earlier runs, so that
# a run's log can be folded by itself. Agents cannot set it and viewers never see it.
NOTE = "threadkeep.note"

TEXT_ROLES = frozenset({"assistant", "user", "system", "developer"})
INSTRUCTION_ROLES = frozenset({"system", "developer"})

# States are never altered, so this one can be shared. An agent may also make its state null.
NO_STATE: Json = {}

# Clients from before 1.0 refuse a run input without these.
NO_TOOLS: dict[str, Json] = {"tools": [], "context": []}

_SUFFIX = re.compile(r"~tk\d+(\.\d+)?\Z")


class Violation(Exception):
    """Something that the protocol does not allow."""


class Stream(NamedTuple):
    """A family of events that opens something, may add to it, and closes it."""

    noun: str
    key: str
    opener: str
    closer: str
    delta: str = ""


TEXT = Stream(
    "text message", "messageId", "TEXT_MESSAGE_START", "TEXT_MESSAGE_END", "TEXT_MESSAGE_CONTENT"
)
REASONING = Stream(
    "reasoning message",
    "messageId",
    "REASONING_MESSAGE_START",
    "REASONING_MESSAGE_END",
    "REASONING_MESSAGE_CONTENT",
)
CALL = Stream("tool call", "toolCallId", "TOOL_CALL_START", "TOOL_CALL_END", "TOOL_CALL_ARGS")
SPAN = Stream("reasoning span", "messageId", "REASONING_START", "REASONING_END")
STEP = Stream("step", "stepName", "STEP_STARTED", "STEP_FINISHED")

STREAMS = (TEXT, REASONING, CALL, SPAN, STEP)
OPENERS = {stream.opener: stream for stream in STREAMS}
CLOSERS = {stream.closer: stream for stream in STREAMS}
DELTAS = {stream.delta: stream for stream in STREAMS if stream.delta}
ENDINGS = frozenset({"RUN_FINISHED", "RUN_ERROR"})


def pick(source: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: source[key] for key in keys if key in source}


def omit(source: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in source.items() if key not in keys}


def public(event: Event) -> Event:
    return omit(event, NOTE) if NOTE in event else event


def original(name: str) -> str:
    """An id as the agent chose it, if `names` had to rename it."""
    return _SUFFIX.sub("", name) if "~tk" in name else name


def is_aside(message: Message) -> bool:
    """Whether clients may hold the message, or not, wherever they are in the conversation."""
    return message["role"] in ("activity", "reasoning", *INSTRUCTION_ROLES)


def calls_of(message: Message) -> list[ToolCall]:
    calls: list[ToolCall] = message.get("toolCalls", []) if message["role"] == "assistant" else []
    return calls


def copy_message(message: Message) -> Message:
    """A copy deep enough for the fold, which replaces all other values rather than alter them."""
    calls = [call | {"function": dict(call["function"])} for call in calls_of(message)]
    return message | {"toolCalls": calls} if calls else dict(message)


def is_spoken(message: Message) -> bool:
    """Whether this is a user message, or an assistant message with text."""
    role = message["role"]
    return bool(role == "user" or (role == "assistant" and message.get("content")))


def text_of(message: Message) -> str:
    """The text of a message, without its attachments."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def messages_in_state(state: Json) -> list[Json]:
    """LangGraph keeps a copy of the conversation in its state."""
    messages = state.get("messages") if isinstance(state, dict) else None
    return messages if isinstance(messages, list) else []


def run_started(thread_id: str, run_id: str, messages: list[Message] | None = None) -> Event:
    ids = {"threadId": thread_id, "runId": run_id}
    event: Event = {"type": "RUN_STARTED", **ids, "protocolVersion": PROTOCOL_VERSION}
    if messages:
        event["input"] = ids | {"messages": messages} | NO_TOOLS
    return event


def run_finished(thread_id: str, run_id: str, outcome: Json = None) -> Event:
    event = {"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id}
    return event | {"outcome": outcome} if outcome else event


def run_error(code: str, message: str) -> Event:
    return {"type": "RUN_ERROR", "message": message, "code": code}


def state_snapshot(state: Json) -> Event:
    return {"type": "STATE_SNAPSHOT", "snapshot": state}
