"""Where a viewer is in a thread."""

import re

import msgspec

from threadkeep.errors import invalid

_FORMAT = re.compile(r"([0-9a-f]{16}|)\.([0-9]{1,9})\.([0-9]{1,15})")


class Cursor(msgspec.Struct, frozen=True, gc=False):
    epoch: str
    number: int
    position: int

    def __str__(self) -> str:
        return f"{self.epoch}.{self.number}.{self.position}"

    @classmethod
    def parse(cls, text: str, field: str = "cursor") -> Cursor | None:
        if not text:
            return None
        if match := _FORMAT.fullmatch(text):
            return cls(match[1], int(match[2]), int(match[3]))
        raise invalid(field, "not one that this service gave out")
