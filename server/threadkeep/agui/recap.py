"""Retells the turns that an agent's thread id has missed, for agents that read only the last
message and take the rest from a memory of their own."""

from collections.abc import Sequence

from threadkeep.agui import codec
from threadkeep.agui.context import is_blank
from threadkeep.agui.events import Event, Json, Message, text_of
from threadkeep.agui.window import shortened

DESCRIPTION = (
    "Earlier turns of this conversation, oldest first, as JSON. Ignore those that you already know."
)
CONTEXT_BYTES = 16 * 1024
_LEAST_TEXT = 200


def recap(missed: Sequence[Message], most_bytes: int) -> str | None:
    """The newest text within a size, or all of it for 0, as a JSON array."""
    items: list[bytes] = []
    room = most_bytes - 1
    for message in reversed(missed):
        role = message["role"]
        if role not in ("user", "assistant", "tool") or is_blank(message):
            continue
        text = shortened(text_of(message)) if role == "tool" else text_of(message)
        item = codec.encode({"role": role, "content": text})
        if most_bytes and len(item) >= room:
            items += _ending_of(role, text, room)
            break
        items += [item] if text else []
        room -= len(item) + 1
    return (b"[%b]" % b",".join(reversed(items))).decode() if items else None


def in_context(context: list[Json], text: str | None) -> list[Json]:
    """A caller cannot pass an entry off as the recap."""
    given = [entry for entry in context if not _is_entry(entry)]
    return [*given, {"description": DESCRIPTION, "value": text}] if text else given


def in_message(message: Message, text: str) -> Message:
    lead, content = f"{DESCRIPTION}\n{text}\n\nThe new message:\n", message["content"]
    if isinstance(content, str):
        return message | {"content": lead + content}
    return message | {"content": [{"type": "text", "text": lead}, *content]}


def carries_one(message: Message) -> bool:
    return message["role"] == "user" and text_of(message).startswith(DESCRIPTION)


def without_echo(event: Event) -> Event:
    """A state event less the recap. ADK and LangGraph copy `context` into their state."""
    key = "snapshot" if event["type"] == "STATE_SNAPSHOT" else "delta"
    if DESCRIPTION.encode() not in codec.encode(event[key]):
        return event
    value = event[key]
    if key == "delta":
        value = [operation for operation in value if not _is_entry(operation.get("value"))]
    return event | {key: _scrubbed(value)}


def _ending_of(role: str, text: str, room: int) -> list[bytes]:
    """As much of a text's end as fits."""
    length = room
    while length >= _LEAST_TEXT:
        item = codec.encode({"role": role, "content": f"…{text[-length:]}"})
        if len(item) < room:
            return [item]
        length = min(length, len(text)) * room // len(item) - 1
    return []


def _is_entry(value: Json) -> bool:
    return isinstance(value, dict) and value.get("description") == DESCRIPTION


def _scrubbed(value: Json) -> Json:
    if isinstance(value, list):
        return [_scrubbed(item) for item in value if not _is_entry(item)]
    if isinstance(value, dict):
        return {key: _scrubbed(item) for key, item in value.items() if key != DESCRIPTION}
    return value
