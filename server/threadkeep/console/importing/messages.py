"""Messages as AG-UI and OpenAI's APIs have them, with the ids and times that logs put beside."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from threadkeep.agui.events import Json, Message, omit
from threadkeep.console.importing.records import BadRecord

THREAD_KEYS = (
    "threadId",
    "thread_id",
    "conversationId",
    "conversation_id",
    "sessionId",
    "session_id",
)
USER_KEYS = ("userId", "user_id")
_TIME_KEYS = (
    "createdAt",
    "created_at",
    "createTime",
    "create_time",
    "timestamp",
    "created",
    "time",
)
_NOT_OF_A_MESSAGE = (*THREAD_KEYS, *USER_KEYS, *_TIME_KEYS, "author", "app", "type", "object")

_MEDIA = ("image", "audio", "video", "document", "binary")
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
# As seconds, that would be after the year 5000.
_LEAST_MILLISECONDS = 10**11


class Said(NamedTuple):
    message: Message
    # In milliseconds since 1970.
    time: int | None
    author: str = ""


def is_message(value: dict[str, Json]) -> bool:
    return "role" in value or value.get("type") in ("function_call", "function_call_output")


def said_in(value: Json) -> list[Said]:
    """One message, but for reasoning that is a field of the answer, which becomes one too."""
    if isinstance(value, dict) and isinstance(
        value.get("message"), dict
    ):  # As `history` prints it.
        value = value["message"] | {
            key: value[key] for key in ("author", "createTime") if key in value
        }
    if not (isinstance(value, dict) and is_message(value)):
        raise BadRecord("expected a message, which is an object with a `role`")
    time, author = (
        time_in(value),
        name_in(value, ["author"]) if isinstance(value.get("author"), str) else "",
    )
    message = {key: item for key, item in _as_chat_message(value).items() if item is not None}
    message = omit(message, *_NOT_OF_A_MESSAGE) | {"id": name_in(value, ["id"])}
    if isinstance(content := message.get("content", message.get("refusal")), list):
        parts = [*map(_part, content)]
        is_text = all(part["type"] == "text" for part in parts)
        takes_parts = message["role"] in ("user", "tool")
        content = (
            "\n".join(part["text"] for part in parts) if is_text and not takes_parts else parts
        )
    elif message["role"] == "tool" and not isinstance(content, str):
        content = json.dumps(content)
    if content is not None:
        message["content"] = content
    if calls := message.pop("tool_calls", None):
        message["toolCalls"] = [*map(_call, calls)] if isinstance(calls, list) else calls
    thought = message.pop("reasoning_content", "")
    before = [{"id": "", "role": "reasoning", "content": thought}] if thought else []
    return [Said(each, time, author) for each in (*before, message)]


def name_in(value: dict[str, Json], keys: Iterable[str]) -> str:
    for key in keys:
        if (name := value.get(key)) not in (None, ""):
            if type(name) not in (str, int):
                raise BadRecord(f"{key}: expected a string")
            return str(name)
    return ""


def time_in(value: dict[str, Json]) -> int | None:
    """From seconds or milliseconds, or from ISO 8601, which is in UTC unless it says otherwise."""
    key = next((key for key in _TIME_KEYS if value.get(key)), None)
    if key is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        number = round(float(value[key]) * 1000)
        while number >= _LEAST_MILLISECONDS * 1000:
            number //= 1000
        return number
    try:
        time = datetime.fromisoformat(value[key].strip().removesuffix(" UTC"))
    except AttributeError, ValueError:
        raise BadRecord(f"{key}: expected a time, such as 2027-01-31T12:00:00Z") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _as_chat_message(value: dict[str, Json]) -> dict[str, Json]:
    """The Responses API has calls as items, and the first Chat API had them without ids."""
    if isinstance(role := value.get("role"), str):
        value = value | {"role": role.strip().lower()}
    match value:
        case {"type": "function_call", "call_id": name}:
            function = {key: value.get(key) for key in ("name", "arguments")}
            return {"role": "assistant", "tool_calls": [{"id": name, "function": function}]}
        case {"type": "function_call_output", "call_id": name}:
            return {"role": "tool", "toolCallId": name, "content": value.get("output")}
        case {"function_call": {"name": name} as function}:
            return omit(value, "function_call") | {
                "tool_calls": [{"id": name, "function": function}]
            }
        case {"role": "function", "name": name}:
            return omit(value, "name") | {"role": "tool", "toolCallId": name}
        case {"role": _}:
            return value
    raise BadRecord("call_id: expected a string")


def _call(call: Json) -> Json:
    match call:
        case {"function": {"arguments": dict() | list() as arguments} as function}:
            call = call | {"function": function | {"arguments": json.dumps(arguments)}}
    return {"type": "function"} | call if isinstance(call, dict) else call


def _part(part: Json) -> dict[str, Json]:
    match part:
        case str(text) | {"type": "refusal", "refusal": str(text)}:
            return {"type": "text", "text": text}
        case {
            "type": "text" | "input_text" | "output_text",
            "text": str(text) | {"value": str(text)},
        }:
            return part if part["type"] == "text" and part["text"] is text else _part(text)
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}}:
            return {"type": "image", "source": _source(url)}
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(kind)}}:
            return {"type": "audio", "source": _source(f"data:audio/{kind};base64,{data}")}
        case {"file": {"file_data": str(url)}} | {"file_data": str(url)} | {"file_url": str(url)}:
            return {"type": "document", "source": _source(url)}
        case {"file": {"file_id": str(name)}} | {"file_id": str(name)}:
            kind = "image" if part.get("type") == "input_image" else "document"
            return {"type": kind, "source": {"type": "file", "value": name, "provider": "openai"}}
        case {"type": kind} if kind in _MEDIA:
            return dict(part)
    kind = part.get("type") if isinstance(part, dict) else part
    raise BadRecord(f"content: cannot read a part of the type {kind!r:.40}")


def _source(url: str) -> dict[str, str]:
    if head := _DATA_URL.match(url):
        return {"type": "data", "value": url[head.end() :], "mimeType": head[1]}
    return {"type": "url", "value": url}
