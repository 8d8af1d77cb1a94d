"""Puts messages into a user's words, where they must not pass for the agent's own."""

from collections.abc import Collection, Iterable

from threadkeep.agui import codec
from threadkeep.agui.events import Json, Message, calls_of, pick

_CALLED = "The user's app has run a tool by itself:"
_ARRIVED = "The result of an earlier tool call has arrived"


def with_quotes(messages: list[Message], quoted: Collection[str]) -> list[Message]:
    """A run's messages for the agent, given the ids of those that are to be quoted.

    A call and its results give way to their quotation. A result for an earlier turn's call stays,
    and is quoted too, as many agents look for what is new only at the end.
    """
    marked = [message for message in messages if message["id"] in quoted]
    shown: list[Message] = []
    made = {call["id"] for message in marked for call in calls_of(message)}
    for message in messages:
        name, call_id = f"{message['id']}:quoted", message.get("toolCallId")
        if message["id"] not in quoted:
            shown.append(message)
        elif message["role"] == "assistant":
            calls = {call["id"] for call in calls_of(message)}
            results = [each for each in marked if each.get("toolCallId") in calls]
            shown.append(quote(name, _CALLED, [message, *results]))
        elif call_id not in made:
            shown += [message, quote(name, f"{_ARRIVED} ({call_id}):", [message])]
    return shown


def quote(message_id: str, lead: str, messages: Iterable[Message]) -> Message:
    """The text is JSON, so that nothing in it can end the quotation. Attachments follow it."""
    told: list[Json] = []
    media: list[Json] = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            media += [part for part in content if part["type"] != "text"]
            content = "\n".join(part["text"] for part in content if part["type"] == "text")
        calls = [pick(call["function"], "name", "arguments") for call in calls_of(message)]
        fields = {"content": content, "calls": calls, "error": message.get("error")}
        told.append({"role": message["role"]} | {k: v for k, v in fields.items() if v})
    text = f"{lead}\n{codec.encode(told).decode()}"
    content = [{"type": "text", "text": text}, *media] if media else text
    return {"id": message_id, "role": "user", "content": content}
