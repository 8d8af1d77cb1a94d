"""Turns an RPC's bytes into its request, once they prove to be within the limits."""

import asyncio
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from threadkeep import limits
from threadkeep.agui.events import Json
from threadkeep.api.handlers.mapping import parse_json
from threadkeep.counting import Count
from threadkeep.errors import invalid

_ITEMS_AT_ONCE = 500


class Encoded(NamedTuple):
    data: bytes
    is_json: bool = False


async def decode(encoded: Encoded, kind: Any) -> Message:
    data, is_large = encoded.data, len(encoded.data) > limits.SMALL_BYTES
    try:
        if encoded.is_json:
            return await _from_json(data, kind())
        if is_large:
            await Count().protobuf(data, kind.DESCRIPTOR)
        request: Message = kind.FromString(data)
    except (DecodeError, json_format.ParseError) as error:
        raise invalid("body", str(error)) from None
    return request


async def _from_json(data: bytes, request: Message) -> Message:
    await (count := Count()).json(data)
    if not isinstance(body := parse_json(data, "body"), dict):
        raise invalid("body", "expected a JSON object")
    count.run_input(body.get("input"))
    await _fill(request, body, count)
    return request


async def _fill(message: Any, body: dict[str, Json], count: Count) -> None:
    """Leaves all but strings and nested messages to the library.

    It searches each string for surrogates, and holds up every run for 40 ms a megabyte of that.
    """
    fields = _by_name(message.DESCRIPTOR)
    for name, value in body.items():
        field = fields.get(name)
        is_list = field and isinstance(field.default_value, list)
        oneof = field and value is not None and field.containing_oneof
        if oneof and message.WhichOneof(oneof.name):
            raise invalid(name, f"cannot be set together with {message.WhichOneof(oneof.name)}")
        if field and field.type == field.TYPE_STRING and type(value) is str and not is_list:
            if field.name.endswith("_json"):
                await count.json(value.encode())
            setattr(message, field.name, value)
        elif field and field.message_type and type(value) is dict and not is_list:
            getattr(message, field.name).SetInParent()
            await _fill(getattr(message, field.name), value, count)
        elif field and field.message_type and is_list and _are_objects(value):
            for number, item in enumerate(value, 1):
                await _fill(getattr(message, field.name).add(), item, count)
                if not number % _ITEMS_AT_ONCE:
                    await asyncio.sleep(0)
        else:
            # A misspelt field is refused, as grpcurl refuses it, rather than read as its default.
            json_format.ParseDict({name: value}, message, ignore_unknown_fields=False)


def _are_objects(value: Json) -> bool:
    return type(value) is list and all(type(item) is dict for item in value)


@cache
def _by_name(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
