"""Reads MySQL's replies to a request of several statements, from bytes that may be cut anywhere.

aiomysql awaits three times for each row and column, and decodes the names of all columns. That was
half of a long history's time, and a fifth of a short one's.
"""

from typing import Any

from pymysql.constants import FIELD_TYPE
from pymysql.err import raise_mysql_exception

_HEADER = 4
# A packet of this size goes on in the next one.
_CONTINUED = 0xFFFFFF
# First bytes of packets. A row can open with `_END` too, but is then far longer than the marker.
_OK, _END, _ERROR, _END_BYTES = 0x00, 0xFE, 0xFF, 5
# A value opens with its length, or with one of these. Some say in how many bytes the length is.
_NULL, _WIDTHS = 0xFB, {0xFC: 2, 0xFD: 3, 0xFE: 8}
# The description of a column has its type this far from the end.
_TYPE_AT = -6
_INTEGERS = frozenset({FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG})


class Replies:
    """Values are integers, bytes or None, as no column is of another type."""

    def __init__(self) -> None:
        self.count = 0
        # Those of the latest reply.
        self.rows: list[tuple[Any, ...]] = []
        # How many bytes the packet that has been begun still lacks, at least.
        self.missing = 0
        self._rest = b""
        self._parts: list[bytes] = []
        self._is_integer: list[bool] = []
        self._state = Replies._opening

    def feed(self, data: bytes) -> None:
        """Raises the driver's error for a statement that was refused."""
        data, start, self.missing = self._rest + data, 0, 0
        while (at := start + _HEADER) <= len(data):
            end = at + (data[start] | data[start + 1] << 8 | data[start + 2] << 16)
            if end > len(data):
                self.missing = end - len(data)
                break
            start = end
            if end - at == _CONTINUED:
                self._parts.append(data[at:end])
            elif self._parts:
                whole, self._parts = b"".join([*self._parts, data[at:end]]), []
                self._state(self, whole, 0, len(whole))
            elif data[at] == _ERROR:
                raise_mysql_exception(data[at:end])
            else:
                self._state(self, data, at, end)
        self._rest = data[start:]

    def _opening(self, data: bytes, at: int, end: int) -> None:
        self.rows, self._is_integer = [], []
        if data[at] == _OK:
            self.count += 1
        else:
            self._state = Replies._column

    def _column(self, data: bytes, at: int, end: int) -> None:
        if data[at] == _END:
            self._state = Replies._row
        else:
            self._is_integer.append(data[end + _TYPE_AT] in _INTEGERS)

    def _row(self, data: bytes, at: int, end: int) -> None:
        if data[at] == _END and end - at <= _END_BYTES:
            self.count, self._state = self.count + 1, Replies._opening
            return
        row: list[Any] = []
        for is_integer in self._is_integer:
            length, at = data[at], at + 1
            if length == _NULL:
                row.append(None)
                continue
            if length > _NULL:
                width = _WIDTHS[length]
                length, at = int.from_bytes(data[at : at + width], "little"), at + width
            value, at = data[at : at + length], at + length
            row.append(int(value) if is_integer else value)
        self.rows.append(tuple(row))
