"""Checks JSON against the official AG-UI models, and gives it back in one spelling.

The models drop `null` from optional fields, keep unknown fields, and accept snake-case keys.
"""

from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ag_ui import core
from pydantic import BaseModel, TypeAdapter, ValidationError

from threadkeep.agui.events import Event, Json, Message, Violation, omit

_EVENT_MODELS: dict[str, type[BaseModel]] = {
    model.model_fields["type"].default.value: model for model in get_args(get_args(core.Event)[0])
}
EVENT_TYPES = frozenset(_EVENT_MODELS)

_MESSAGE: TypeAdapter[BaseModel] = TypeAdapter(core.Message)
_MAX_SAFE_INTEGER = 2**53 - 1


def _text_fields(model: type[BaseModel]) -> tuple[dict[str, tuple[str, ...]], frozenset[str]]:
    """The fields that take a string, each with its choices if it has any; and the needed ones."""
    texts: dict[str, tuple[str, ...]] = {}
    needed = set()
    for name, field in model.model_fields.items():
        is_union = get_origin(field.annotation) in (Union, UnionType)
        for arm in get_args(field.annotation) if is_union else [field.annotation]:
            if get_origin(arm) is Literal:
                texts[field.alias or name] = get_args(arm)
            elif arm is str and not field.metadata:
                texts[field.alias or name] = ()
        if field.default is not None:
            needed.add(field.alias or name)
    return texts | {"type": ()}, frozenset(needed)


_TEXT_FIELDS = {kind: _text_fields(model) for kind, model in _EVENT_MODELS.items()}


def is_plain(event: Event) -> bool:
    """Whether it has only known strings, as most have, and so is valid without its model."""
    texts, needed = _TEXT_FIELDS.get(event["type"]) or ({}, frozenset())
    for key, value in event.items():
        if type(value) is str:
            if key not in texts or (texts[key] and value not in texts[key]):
                return False
        elif key != "timestamp" or not is_timestamp(value):
            return False
    return needed <= event.keys()


def is_timestamp(value: Json) -> bool:
    return type(value) is int and 0 <= value <= _MAX_SAFE_INTEGER


def check_event(event: Event) -> Event:
    kind = event["type"]
    if kind not in _EVENT_MODELS:
        return event
    event = _upgrade_content(event) if kind == "TOOL_CALL_RESULT" else dict(event)
    if isinstance(event.get("timestamp"), float):
        event["timestamp"] = round(event["timestamp"])
    if kind == "RUN_STARTED":
        event.pop("input", None)  # An echo of what the agent was sent. Nothing reads it.
    elif kind == "MESSAGES_SNAPSHOT" and isinstance(event.get("messages"), list):
        event["messages"] = [_upgrade_content(message) for message in event["messages"]]
    try:
        checked = _EVENT_MODELS[kind].model_validate(event)
    except ValidationError as error:
        raise Violation(f"{kind}: {_explain(error, event, '')}") from None
    return checked.model_dump(by_alias=True) | {"type": kind}


def check_message(message: Json, path: str) -> Message:
    message = _upgrade_content(message)
    try:
        return _MESSAGE.validate_python(message).model_dump(by_alias=True)
    except ValidationError as error:
        raise Violation(_explain(error, message, path)) from None


def check_input(run_input: dict[str, Json]) -> dict[str, Json]:
    """Check all but the messages, most of which a stock client has sent before."""
    rest = {"threadId": "", "runId": "", **run_input, "messages": []}
    try:
        checked = core.RunAgentInput.model_validate(rest)
    except ValidationError as error:
        raise Violation(_explain(error, rest, "")) from None
    return omit(checked.model_dump(by_alias=True), "messages")


def _upgrade_content(holder: Json) -> Json:
    if not isinstance(holder, dict):
        return holder
    if not isinstance(holder.get("content"), list):
        return dict(holder)
    return holder | {"content": [_upgrade_part(part) for part in holder["content"]]}


def _upgrade_part(part: Json) -> Json:
    """Turn a `binary` part, which 1.0 retired, into a media part."""
    if not isinstance(part, dict) or part.get("type") != "binary":
        return part
    mime_type = part.get("mimeType")
    medium = str(mime_type).partition("/")[0]
    upgraded = omit(part, "mimeType", "data", "url", "id", "filename")
    upgraded["type"] = medium if medium in ("image", "audio", "video") else "document"
    for key, kind in (("data", "data"), ("url", "url"), ("id", "file")):
        if part.get(key):
            upgraded["source"] = {"type": kind, "value": part[key], "mimeType": mime_type}
            break
    if part.get("filename"):
        upgraded["metadata"] = {"filename": part["filename"]}
    return upgraded


def _explain(error: ValidationError, value: Any, path: str) -> str:
    # Each arm of a union reports an error. The arm that got furthest is the one that was meant.
    detail = max(error.errors(include_url=False), key=lambda each: len(each["loc"]))
    for index, key in enumerate(detail["loc"], 1):
        if isinstance(key, int) and isinstance(value, list):
            path, value = f"{path}[{key}]", value[key]
        elif index == len(detail["loc"]) and detail["type"] == "missing":
            path = f"{path}.{key}"
        elif isinstance(value, dict) and key in value:
            path, value = f"{path}.{key}", value[key]
    return f"{path.lstrip('.')}: {detail['msg'][:300]}"
