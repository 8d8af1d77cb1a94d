"""What clients from before AG-UI 1.0 are sent in place of shapes that would make them fail."""

from threadkeep.agui import transcript
from threadkeep.agui.events import Event, Json, Message, omit, pick
from threadkeep.agui.unknown import Tell

# All that an outcome may have. They know no cancelled one.
_OUTCOME_KEYS = {"success": ("type",), "interrupt": ("type", "interrupts")}


def has_parts(event: Event) -> bool:
    """Whether it is a result that they cannot take as it is."""
    return event["type"] == "TOOL_CALL_RESULT" and isinstance(event["content"], list)


class Downgrade:
    """`tell` hears of each part that is lost."""

    def __init__(self, tell: Tell) -> None:
        self._tell = tell

    def event(self, event: Event) -> Event:
        kind = event["type"]
        if kind == "RUN_FINISHED" and "outcome" in event:
            keys = _OUTCOME_KEYS.get(event["outcome"]["type"])
            return (
                event | {"outcome": pick(event["outcome"], *keys)}
                if keys
                else omit(event, "outcome")
            )
        if kind == "RUN_STARTED" and "input" in event:
            messages = [*map(self._message, event["input"]["messages"])]
            return event | {"input": event["input"] | {"messages": messages}}
        return event | {"content": self._text(event["content"])} if has_parts(event) else event

    def body(self, body: bytes) -> bytes:
        """Messages as JSON. That is our own encoding, so most can be passed on unread."""
        if b'"content":[' not in body:
            return body
        return transcript.body_of([*map(self._message, transcript.messages_in([body]))])

    def _message(self, message: Message) -> Message:
        if not isinstance(parts := message.get("content"), list):
            return message
        is_result = message["role"] == "tool"
        return message | {"content": self._text(parts) if is_result else [*map(_part, parts)]}

    def _text(self, parts: list[Json]) -> str:
        for part in parts:
            if part["type"] != "text":
                self._tell(f"the {part['type']} in a tool's result")
        return "".join(part["text"] for part in parts if part["type"] == "text")


def _part(part: Json) -> Json:
    """A provider's file was a `binary` part with an id."""
    if part["type"] == "text" or (source := part["source"])["type"] != "file":
        return part
    return {"type": "binary", "id": source["value"], "mimeType": source.get("mimeType", "")}
