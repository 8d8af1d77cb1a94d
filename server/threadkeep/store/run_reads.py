"""The statements that read a thread's runs, each bounded in bytes as well as in rows.

A value that is over its share of the bound comes back as its length, for the reader to ask for it
when there is room.
"""

from contextlib import suppress
from functools import cache
from typing import Any, Literal

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Integer,
    LargeBinary,
    String,
    and_,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    null,
    select,
    union_all,
)

from threadkeep.limits import MIB
from threadkeep.store.sql import of_thread
from threadkeep.store.tables import runs, threads

RunColumn = Literal["piece", "ids", "summary", "state"]
# A stored value, or else its length.
Cell = bytes | int | None

# What one statement reads of one column, unless a single value is larger.
WINDOW_BYTES, WINDOW_RUNS = 4 * MIB, 1024

_LENGTH_MARK = b"#"  # No stored value starts with it.
_LENGTH_BYTES = 12
_END = b"\x1e"  # JSON has no control characters.


@cache
def head(columns: tuple[RunColumn, ...]) -> ClauseElement:
    """The thread as row 0, and one or two columns of its `most` runs up to the tip."""
    thread = select(_sql(0), *threads.c["record", "state"]).where(of_thread(threads))
    of_runs = select(runs.c.number, *[*map(_share_of, columns), null()][:2])
    return union_all(thread, of_runs.join_from(threads, runs, _newest()).where(of_thread(threads)))


@cache
def packed_head() -> ClauseElement:
    """The same for pieces, in one row: aiomysql spends more on a row than we do on a run."""
    entry = runs.c.number, _sql("' '"), _share_of("piece"), _sql(f"X'{_END.hex()}'")
    return (
        select(*threads.c["record", "state"], func.group_concat(*entry))
        .join_from(threads, runs, _newest(), isouter=True)
        .where(of_thread(threads))
    )


@cache
def column(name: RunColumn, *, is_listed: bool, is_bounded: bool) -> ClauseElement:
    """Of the runs in `numbers`, or else from `low` to `high`. Each value's bound is `share`."""
    which = (
        runs.c.number.in_(bindparam("numbers", expanding=True))
        if is_listed
        else runs.c.number.between(bindparam("low"), bindparam("high"))
    )
    is_large = func.length(runs.c[name]) > _number("share")
    value = _length_if(is_large, name) if is_bounded else runs.c[name]
    return select(runs.c.number, value).where(of_thread(runs), which)


def cell(data: bytes | None) -> Cell:
    if data and len(data) < _LENGTH_BYTES and data[:1] == _LENGTH_MARK and data[1:].isdigit():
        return int(data[1:])
    return data


def unpack(packed: bytes) -> dict[int, Cell]:
    """If the database cut the row short, or damage garbles it, some runs are left for later."""
    cells: dict[int, Cell] = {}
    start, find = 0, packed.find
    with suppress(ValueError):
        while (end := find(_END, start)) > 0:
            space = find(b" ", start, end)
            number, data = int(packed[start:space]), packed[space + 1 : end]
            cells[number] = data if len(data) >= _LENGTH_BYTES else cell(data)
            start = end + 2  # Past the comma.
    return cells


def _newest() -> ColumnElement[bool]:
    return and_(
        runs.c.user_key == threads.c.user_key,
        runs.c.thread_key == threads.c.thread_key,
        runs.c.number > threads.c.tip - _number("most"),
        runs.c.number <= threads.c.tip,
    )


def _share_of(name: RunColumn) -> ColumnElement[Any]:
    """In a thread of fewer runs than were asked for, each has a larger share."""
    size = func.length(runs.c[name])
    is_large = and_(size > _number("share"), size * threads.c.tip > _sql(WINDOW_BYTES))
    return _length_if(is_large, name)


def _length_if(is_large: ColumnElement[bool], name: RunColumn) -> ColumnElement[Any]:
    length = _sql(f"'{_LENGTH_MARK.decode()}'").concat(func.length(runs.c[name]))
    return case((is_large, cast(length, LargeBinary)), else_=runs.c[name])


def _sql(text: object) -> ColumnElement[Any]:
    return literal_column(str(text), Integer if isinstance(text, int) else String)


def _number(name: str) -> ColumnElement[int]:
    return bindparam(name, type_=Integer)
