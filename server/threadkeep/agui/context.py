"""Puts the agent's view into a form that model providers accept."""

from collections.abc import Container

from threadkeep.agui import codec
from threadkeep.agui.agent_view import AgentView
from threadkeep.agui.events import Message, ToolCall, calls_of

INTERRUPTED = "The tool call was interrupted, and its result is not known."
_STAND_IN = ":interrupted"


def shown(messages: list[Message], open_calls: Container[str] = ()) -> list[Message]:
    """The messages less blank answers, activity, and reasoning that leads to no answer.

    Each call is followed by exactly one result, but for `open_calls`, which the agent is about
    to answer itself.
    """
    results = _pair(messages)
    out: list[Message] = []
    thoughts: list[Message] = []
    for message in messages:
        role = message["role"]
        if role == "reasoning":
            thoughts += [message] if message["content"] or message.get("encryptedValue") else []
        elif role == "assistant":
            calls = calls_of(message)
            if calls or not is_blank(message):
                out += [*thoughts, _repaired(message) if calls else message]
                thoughts = []
            for call in calls:
                if result := results.get((message["id"], call["id"])):
                    out.append(result)
                elif call["id"] not in open_calls:
                    out.append(_stand_in(call))
        elif role not in ("tool", "activity"):
            out.append(message)
            thoughts = []
    return out


def with_agents_ids(messages: list[Message], view: AgentView) -> list[Message]:
    ids = {held.stored["id"]: view.id_of(held) for held in view}
    sent = []
    for message in messages:
        named = message | {"id": ids.get(message["id"]) or view.new_id(message["id"])}
        if message["role"] == "tool":
            named["toolCallId"] = view.call_id_of(message["toolCallId"])
        elif calls := calls_of(message):
            named["toolCalls"] = [call | {"id": view.call_id_of(call["id"])} for call in calls]
        sent.append(named)
    return sent


def is_stand_in(result: Message) -> bool:
    """Whether this is our own result for an interrupted call, even under another id."""
    return bool(result["id"].endswith(_STAND_IN) or result.get("content") == INTERRUPTED)


def is_blank(message: Message) -> bool:
    content = message.get("content")
    return not content or (isinstance(content, str) and content.isspace())


def has_whole_arguments(call: ToolCall) -> bool:
    return codec.is_json(call["function"]["arguments"])


def _pair(messages: list[Message]) -> dict[tuple[str, str], Message]:
    """Each call's last result. Imported turns may share call ids, so the nearest call wins."""
    # A snapshot may put a result before its call.
    holders = {call["id"]: m["id"] for m in reversed(messages) for call in calls_of(m)}
    results = {}
    for message in messages:
        if message["role"] == "assistant":
            for call in calls_of(message):
                holders[call["id"]] = message["id"]
        elif message["role"] == "tool" and message["toolCallId"] in holders:
            results[holders[message["toolCallId"]], message["toolCallId"]] = message
    return results


def _repaired(holder: Message) -> Message:
    calls = [
        call
        if has_whole_arguments(call)
        else call | {"function": call["function"] | {"arguments": "{}"}}
        for call in calls_of(holder)
    ]
    text = {"content": ""} if holder.get("content") and is_blank(holder) else {}
    return holder | {"toolCalls": calls} | text


def _stand_in(call: ToolCall) -> Message:
    ids = {"id": call["id"] + _STAND_IN, "toolCallId": call["id"]}
    return ids | {"role": "tool", "content": INTERRUPTED}
