"""Puts messages into a user's words, where they must not pass for the agent's own."""

from collections.abc import Iterable

from threadkeep.agui import codec
from threadkeep.agui.events import Json, Message, calls_of, pick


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
