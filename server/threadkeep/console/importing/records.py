"""The JSON values in a file, one at a time: a value on each line, or spread out, or in arrays."""

import json
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from threadkeep.agui import codec
from threadkeep.agui.events import Json

_STRETCH = 2**20
# A byte order mark is left in the middle where files have been joined.
_GAP = re.compile(r"[\s,\ufeff]*")
_NEXT_RECORD = re.compile(r"\n(?=[{\[])|\Z")
_decode = json.JSONDecoder().raw_decode


class BadRecord(Exception):
    """Its message says what is wrong."""


class Record(NamedTuple):
    line: int
    # A `BadRecord` if it cannot be read.
    value: Json
    text: str = ""
    # Which of the file's outermost arrays it is in, counting from 1, or 0.
    array: int = 0


def records_in(file: IO[str]) -> Iterator[Record]:
    buffer, at, line, arrays, array = "", 0, 1, 0, 0

    def move_to(end: int) -> None:
        nonlocal at, line
        at, line = end, line + buffer.count("\n", at, end)

    def read_more() -> bool:
        """Whole lines, and as much again as is waiting, so that a long value is quick to read."""
        nonlocal buffer, at
        if more := "".join(file.readlines(max(len(buffer) - at, _STRETCH))):
            buffer, at = buffer[at:] + more, 0
        return bool(more)

    while True:
        move_to(_skip_gap(buffer, at))
        if at == len(buffer):
            if not read_more():
                break
        elif buffer[at] == ("]" if array else "["):
            arrays += not array
            at, array = at + 1, 0 if array else arrays
        else:
            try:
                value, end = _decode(buffer, at)
            except (ValueError, RecursionError) as error:
                place = getattr(error, "pos", at)
                if _skip_gap(buffer, place) == len(buffer) and read_more():
                    continue
                yield Record(line, _not_json(error, line + buffer.count("\n", at, place), line))
                if array:  # There is no telling where its next value begins.
                    return
                move_to(next(_NEXT_RECORD.finditer(buffer, at)).end())
                continue
            text = buffer[at:end]
            yield Record(
                line, BadRecord("not UTF-8") if codec.has_halves(text) else value, text, array
            )
            move_to(end)
    if array:
        yield Record(line, BadRecord("the file ends in the middle of an array"))


def _skip_gap(buffer: str, at: int) -> int:
    gap = _GAP.match(buffer, at)
    return gap.end() if gap else at


def _not_json(error: Exception, found_at: int, start: int) -> BadRecord:
    problem = getattr(error, "msg", "too large, or nested too deeply").removesuffix(" at")
    return BadRecord(f"not JSON ({problem}{f', by line {found_at}' * (found_at != start)})")
