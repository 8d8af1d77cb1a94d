"""Counts what a request holds, before anything is built from it.

Its size says little of its cost: three bytes of JSON can become a list of 56, and two bytes of
protobuf a whole message. Counting stops at the first limit, and lets other work by on the way.
"""

import asyncio
import json
from contextlib import suppress

from google.protobuf.descriptor import Descriptor

from threadkeep import limits
from threadkeep.agui.events import Json

_SLICE_BYTES = 128 * 1024
_FIELDS_AT_ONCE = 2000
_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Count:
    """Of one request. Raises `Error` as soon as it passes a limit."""

    def __init__(self) -> None:
        self._values = self._messages = self._parts = self._fields = 0

    async def json(self, data: bytes) -> None:
        """Add the values in a text, which need not be valid."""
        if json.detect_encoding(data[:4]) not in ("utf-8", "utf-8-sig"):
            # In UTF-16 a quote's byte may be half of another character, so strings count too.
            data = data.replace(b'"', b"")
        self._add(values=1)
        is_in_string, escape, last = False, b"", b""
        for start in range(0, len(data), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            text = escape + data[start : start + _SLICE_BYTES]
            if b"\\" in text:
                text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" * text.endswith(b"\\")
            parts = text.split(b'"')
            # What is left of a string is an "s".
            bare = b"s" * is_in_string + b"s".join(parts[is_in_string::2])
            is_in_string ^= len(parts) % 2 == 0
            # A value begins after each comma, and after each bracket that does not close at once.
            bare = last + bare.translate(None, b" \t\r\n") + b"s" * is_in_string
            opened = sum(bare.count(mark, 0, -1) for mark in (b",", b"[", b"{"))
            self._add(values=opened - bare.count(b"[]") - bare.count(b"{}"))
            last = bare[-1:]

    async def protobuf(self, data: bytes, descriptor: Descriptor) -> None:
        """Add the contents of a message in binary. What is malformed is left to its parser."""
        with suppress(IndexError):
            await self._walk(data, 0, len(data), descriptor)

    def run_input(self, run_input: Json) -> None:
        """Add the messages and parts of one that was parsed, in AG-UI's or protobuf's JSON."""
        if not isinstance(run_input, dict):
            return
        messages = _listed(run_input.get("messages"))
        self._add(messages=len(messages))
        parts = sum(len(_listed(run_input.get(name))) for name in ("tools", "context", "resume"))
        for message in messages:
            for value in message.values() if type(message) is dict else ():
                if type(value) is not str:
                    parts += len(_listed(value.get("parts") if type(value) is dict else value))
        self._add(parts=parts)

    async def _walk(self, data: bytes, at: int, end: int, descriptor: Descriptor) -> None:
        fields = descriptor.fields_by_number
        while at < end:
            self._add(values=1)
            self._fields += 1
            if not self._fields % _FIELDS_AT_ONCE:
                await asyncio.sleep(0)
            tag, at = _varint(data, at)
            if (kind := tag & 7) == _VARINT:
                at = _varint(data, at)[1]
            elif kind != _LENGTH:
                at += _FIXED_BYTES.get(kind, 0)  # The fields of a group count as any others.
            else:
                size, start = _varint(data, at)
                at = min(start + size, end)
                if not (field := fields.get(tag >> 3) if tag < 2**32 else None):
                    continue
                if field.message_type:
                    if isinstance(field.default_value, list):
                        is_message = field.name == "messages"
                        self._add(messages=is_message, parts=not is_message)
                    await self._walk(data, start, at, field.message_type)
                elif field.name.endswith("_json"):
                    self._values -= 1  # The field is its outermost value.
                    await self.json(data[start:at])

    def _add(self, *, values: int = 0, messages: int = 0, parts: int = 0) -> None:
        self._values += values
        self._messages += messages
        self._parts += parts
        if self._values > limits.REQUEST_VALUES:
            raise limits.too_much(limits.REQUEST_VALUES, "JSON values")
        if self._messages > limits.REQUEST_MESSAGES:
            raise limits.too_much(limits.REQUEST_MESSAGES, "messages")
        if self._parts > limits.REQUEST_PARTS:
            things = "content parts, tool calls, tools, context entries and answers"
            raise limits.too_much(limits.REQUEST_PARTS, things)


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value, at
