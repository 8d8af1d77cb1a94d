"""A run input as the body of a request for a chat completion."""

from base64 import b64decode
from contextlib import suppress

from threadkeep.agui import codec, recap
from threadkeep.agui.events import INSTRUCTION_ROLES, Json, Message, calls_of, pick

# Where servers put reasoning. A reasoning message's id starts with the one that it came in.
REASONING_FIELDS = ("reasoning_content", "reasoning")
_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_NO_PARAMETERS = {"type": "object", "properties": {}}


def body_of(model: str, system_prompt: str, run_input: Json) -> Json:
    given: list[Message] = run_input["messages"]
    # The recap would repeat the messages.
    context = recap.in_context(run_input.get("context") or [], None)
    # Many chat templates take one system message, at the top, and know no developer.
    instructions = [
        system_prompt,
        *(message["content"] for message in given if message["role"] in INSTRUCTION_ROLES),
        *(f"{entry.get('description', '')}:\n{_text(entry.get('value'))}" for entry in context),
    ]
    system = "\n\n".join(filter(None, instructions))
    messages = [{"role": "system", "content": system}] if system else []
    body = {
        "model": model,
        "messages": messages + _conversation(given),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    tools = [_tool(tool) for tool in run_input.get("tools") or []]
    return body | {"tools": tools} if tools else body


def _tool(tool: Json) -> Json:
    parameters = {"parameters": tool.get("parameters") or _NO_PARAMETERS}
    return {"type": "function", "function": pick(tool, "name", "description") | parameters}


def _conversation(given: list[Message]) -> list[Json]:
    turn = max((at for at, message in enumerate(given) if message["role"] == "user"), default=0)
    messages: list[Json] = []
    reasoning: Json = {}
    for at, message in enumerate(given):
        match message["role"]:
            case "user":
                _add(messages, {"role": "user", "content": _parts(message["content"])})
            case "assistant":
                answer = {"role": "assistant", "content": _parts(message.get("content") or "")}
                if calls := [_call(call) for call in calls_of(message)]:
                    answer |= {"tool_calls": calls, **reasoning}
                _add(messages, answer)
                reasoning = {}
            case "tool":
                result = {"tool_call_id": message["toolCallId"], "content": _result(message)}
                messages.append({"role": "tool", **result})
            case "reasoning" if at > turn:  # Some models refuse to go on from a call without it.
                field = message["id"].partition("-")[0]
                reasoning = {field: message["content"]} if field in REASONING_FIELDS else {}
    return [each | {"content": _plain(each["content"])} for each in messages]


def _add(messages: list[Json], message: Json) -> None:
    """Many chat templates insist that user and assistant take turns."""
    if messages and messages[-1]["role"] == message["role"] and "tool_calls" not in messages[-1]:
        before = messages.pop()["content"]
        before += message["content"]
        message["content"] = before
    messages.append(message)


def _call(call: Json) -> Json:
    function = {
        "name": call["function"]["name"],
        "arguments": call["function"]["arguments"] or "{}",
    }
    return {"id": call["id"], "type": "function", "function": function}


def _result(message: Message) -> list[Json]:
    error = [_text_part(f"Error: {message['error']}")] if message.get("error") else []
    return _parts(message["content"], takes_images=False) + error


def _parts(content: str | list[Json], *, takes_images: bool = True) -> list[Json]:
    if isinstance(content, str):
        return [_text_part(content)] if content else []
    return [
        _text_part(part["text"]) if part["type"] == "text" else _attachment(part, takes_images)
        for part in content
    ]


def _attachment(part: Json, takes_images: bool) -> Json:
    source, metadata = part.get("source") or {}, part.get("metadata")
    kind, value = source.get("type"), source.get("value", "")
    media_type = (source.get("mimeType") or "").partition(";")[0].strip().lower()
    if takes_images and kind == "data" and media_type in _IMAGES:
        return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{value}"}}
    if takes_images and kind == "url" and part["type"] == "image":
        return {"type": "image_url", "image_url": {"url": value}}
    name = _text(metadata.get("filename")) if isinstance(metadata, dict) else ""
    name = name or f"({media_type or part['type']})"
    if kind == "data" and media_type != "application/pdf":
        with suppress(ValueError):  # Browsers know no type for most source code, so look.
            if "\0" not in (text := b64decode(value).decode("utf-8-sig")):
                return _text_part(f"Attached file {name}:\n{text}")
    # To send it anyway would fail this turn and every later one.
    return _text_part(f"Attached file {name}, which is of a kind that you cannot be shown.")


def _plain(parts: list[Json]) -> str | list[Json]:
    """Not every server takes a list."""
    is_text = all(part["type"] == "text" for part in parts)
    return "\n\n".join(part["text"] for part in parts) if is_text else parts


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def _text(value: Json) -> str:
    return value or "" if isinstance(value, str | None) else codec.encode(value).decode()
