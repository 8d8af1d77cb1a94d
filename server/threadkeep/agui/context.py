"""What the agent is shown of a branch."""

from collections.abc import Container

from threadkeep.agui import codec
from threadkeep.agui.events import (
    INSTRUCTION_ROLES,
    Message,
    ToolCall,
    calls_of,
    is_spoken,
)
from threadkeep.agui.names import original

INTERRUPTED = "The tool call was interrupted, and its result is not known."
_STAND_IN = ":interrupted"


def shown(messages: list[Message], limit: int, open_calls: Container[str] = ()) -> list[Message]:
    """The newest whole turns within `limit` spoken messages, in a form that models accept.

    Each call is followed by exactly one result, but for `open_calls`, which the agent is about
    to answer itself.
    """
    start = _first_shown(messages, limit)
    kept = [m for m in messages[:start] if m["role"] in INSTRUCTION_ROLES] + messages[start:]
    results = _pair(kept)
    out = []
    for message in kept:
        if message["role"] in ("tool", "activity") or _is_blank(message):
            continue
        calls = calls_of(message)
        out.append(_as_sent(message | {"toolCalls": [*map(_repair, calls)]} if calls else message))
        for call in calls:
            if result := results.get((message["id"], call["id"])):
                out.append(_as_sent(result))
            elif call["id"] not in open_calls:
                out.append(_stand_in(call))
    return out


def is_stand_in(message_id: str) -> bool:
    return message_id.endswith(_STAND_IN)


def has_whole_arguments(call: ToolCall) -> bool:
    return codec.is_json(call["function"]["arguments"])


def _first_shown(messages: list[Message], limit: int) -> int:
    start, spoken, turns = 0, 0, 0
    for index in reversed(range(len(messages))):
        spoken += is_spoken(messages[index])
        if limit and spoken > limit and turns >= 2:
            return start
        if messages[index]["role"] == "user":
            start, turns = index, turns + 1
    return 0


def _pair(messages: list[Message]) -> dict[tuple[str, str], Message]:
    """Each call's last result. Imported turns may share call ids, so the nearest call wins."""
    holders: dict[str, str] = {}
    results = {}
    for message in messages:
        holders |= {call["id"]: message["id"] for call in calls_of(message)}
        if message["role"] == "tool" and message["toolCallId"] in holders:
            results[holders[message["toolCallId"]], message["toolCallId"]] = message
    return results


def _is_blank(message: Message) -> bool:
    """A run that stops before its first token leaves one, which some providers refuse."""
    keys = ("content", "toolCalls", "encryptedValue")
    return message["role"] in ("assistant", "reasoning") and not any(map(message.get, keys))


def _repair(call: ToolCall) -> ToolCall:
    function = call["function"] | ({} if has_whole_arguments(call) else {"arguments": "{}"})
    return call | {"id": original(call["id"]), "function": function}


def _as_sent(message: Message) -> Message:
    keys = ("id", "toolCallId") if message["role"] == "tool" else ("id",)
    return message | {key: original(message[key]) for key in keys}


def _stand_in(call: ToolCall) -> Message:
    ids = {"id": call["id"] + _STAND_IN, "toolCallId": original(call["id"])}
    return ids | {"role": "tool", "content": INTERRUPTED}
