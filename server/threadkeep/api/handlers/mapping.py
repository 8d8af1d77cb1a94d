"""AG-UI JSON to protobuf and back, by the rules at the top of messages.proto.

The mapping is read from the descriptors, so a new field needs no code here.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from threadkeep.agui import codec
from threadkeep.agui.events import Event, Json, Violation
from threadkeep.errors import invalid
from threadkeep.v1 import events_pb2, messages_pb2

# What a message's constructor takes. Nested ones cost less than building each message apart.
Fields = dict[str, Any]

_Read = Callable[[Any, str], Json]

_EXTRA = "extra_json"
_NO_FIT = object()
_STRINGS = frozenset({str})
_PARTS = messages_pb2.ContentParts.DESCRIPTOR
_EVENT = events_pb2.Event.DESCRIPTOR
_ARMS = {field.name.upper(): field for field in _EVENT.oneofs_by_name["kind"].fields}
_UNKNOWN = _ARMS.pop("UNKNOWN")


class _Slot(NamedTuple):
    name: str
    fit: Callable[[Json], Any]


class _Layout(NamedTuple):
    """For each JSON key, the fields to try in order, and the one that is sure to take a string."""

    slots: dict[str, list[_Slot]]
    texts: dict[str, str]
    # Those of `texts` that are spelt the same on both sides, as all keys of most messages are.
    alike: set[str]


class _Readers(NamedTuple):
    """For each field, its JSON key and what converts it; and the keys that are never left out."""

    by_field: dict[FieldDescriptor, tuple[str, _Read | None]]
    implied: list[tuple[str, Callable[[], Json]]]


def to_fields(value: dict[str, Json], descriptor: Any) -> Fields:
    return _to_fields(value, _layout(descriptor))


def _to_fields(value: dict[str, Json], layout: _Layout) -> Fields:
    if value.keys() <= layout.alike and _STRINGS.issuperset(map(type, value.values())):
        return value
    fields, extra = _fill(value, layout)
    if extra:
        fields[_EXTRA] = codec.encode(extra)
    return fields


def event_to_fields(event: Event) -> Fields:
    arm = _ARMS.get(event["type"], _UNKNOWN)
    body, rest = _fill(event, _layout(arm.message_type))
    if arm is not _UNKNOWN:
        del rest["type"]
    fields = to_fields(rest, _EVENT) if rest else {}
    fields[arm.name] = body
    return fields


def to_json(message: Message, path: str = "") -> dict[str, Json]:
    """Raises `Error` for a `_json` field that does not hold JSON."""
    readers, implied = _readers(message.DESCRIPTOR)
    value = {key: make() for key, make in implied}
    for field, content in message.ListFields():
        if reader := readers.get(field):
            key, read = reader
            if not read:
                value[key] = content
            elif content != "":
                value[key] = read(content, f"{path}.{field.name}".lstrip("."))
    if text := getattr(message, _EXTRA, ""):
        at = f"{path}.{_EXTRA}".lstrip(".")
        if not isinstance(extra := parse_json(text, at), dict):
            raise invalid(at, "expected a JSON object")
        value |= extra
    return value


def event_to_json(event: events_pb2.Event) -> Event:
    arm = event.WhichOneof("kind") or _UNKNOWN.name
    return {"type": arm.upper()} | to_json(getattr(event, arm)) | to_json(event)


def parse_json(text: str | bytes, field: str) -> Json:
    try:
        return codec.parse(text)
    except Violation as violation:
        raise invalid(field, str(violation)) from None


def _fill(value: dict[str, Json], layout: _Layout) -> tuple[Fields, dict[str, Json]]:
    (slots, texts, _), fields, rest = layout, {}, {}
    for key, item in value.items():
        if type(item) is str and key in texts:
            fields[texts[key]] = item
            continue
        for name, fit in slots.get(key, ()):
            if (fitted := fit(item)) is not _NO_FIT:
                fields[name] = fitted
                break
        else:
            rest[key] = item
    return fields, rest


def _list_to_json(items: Any, path: str) -> list[Json]:
    return [
        item if isinstance(item, str) else to_json(item, f"{path}[{index}]")
        for index, item in enumerate(items)
    ]


@cache
def _readers(descriptor: Descriptor) -> _Readers:
    readers = _Readers({}, [])
    for field in _own_fields(descriptor):
        read = _reader(field)
        readers.by_field[field] = _key(field), read
        if field.name == "messages" or not (read or field.has_presence):
            readers.implied.append((_key(field), type(field.default_value)))
    return readers


def _reader(field: FieldDescriptor) -> _Read | None:
    if _is_list(field):
        return _list_to_json
    if field.message_type is _PARTS:
        return lambda content, path: _list_to_json(content.parts, f"{path}.parts")
    if field.message_type:
        return to_json
    return parse_json if field.name.endswith("_json") else None


@cache
def _layout(descriptor: Descriptor) -> _Layout:
    slots = defaultdict(list)
    for field in _own_fields(descriptor):
        slots[_key(field)].append(_Slot(field.name, _fitter(field)))
    texts = {key: first.name for key, (first, *_) in slots.items() if first.fit("text") == "text"}
    return _Layout(dict(slots), texts, {key for key, name in texts.items() if key == name})


def _fitter(field: FieldDescriptor) -> Callable[[Json], Any]:
    if field.name.endswith("_json"):
        return codec.encode
    if field.message_type is _PARTS:
        fit_parts = _list_of(_one(_PARTS.fields[0]), may_be_empty=True)
        return lambda value: parts if (parts := fit_parts(value)) is _NO_FIT else {"parts": parts}
    if _is_list(field):
        return _list_of(_one(field), may_be_empty=field.name == "messages")
    return _one(field)


def _one(field: FieldDescriptor) -> Callable[[Json], Any]:
    if nested := field.message_type:
        layout = _layout(nested)
        return lambda value: _to_fields(value, layout) if type(value) is dict else _NO_FIT
    if field.type == field.TYPE_INT64:
        return lambda value: value if type(value) is int and abs(value) < 2**63 else _NO_FIT
    kind = bool if field.type == field.TYPE_BOOL else str
    return lambda value: value if type(value) is kind else _NO_FIT


def _list_of(fit: Callable[[Json], Any], *, may_be_empty: bool) -> Callable[[Json], Any]:
    def fit_all(value: Json) -> Any:
        if type(value) is not list or not (value or may_be_empty):
            return _NO_FIT
        items = [fit(item) for item in value]
        return _NO_FIT if _NO_FIT in items else items

    return fit_all


@cache
def _own_fields(descriptor: Descriptor) -> list[FieldDescriptor]:
    arms = [*_ARMS.values(), _UNKNOWN]
    return [field for field in descriptor.fields if field.name != _EXTRA and field not in arms]


def _is_list(field: FieldDescriptor) -> bool:
    return field.is_repeated


def _key(field: FieldDescriptor) -> str:
    return str(field.json_name).removesuffix("Json").removesuffix("Parts")
