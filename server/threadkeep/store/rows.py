"""A quicker loop over the rows of a MySQL result.

aiomysql awaits three times and calls a dozen functions for each row, which was half of a long
history's time. Here the rows that have arrived are cut from its buffer in one go. All else, such
as errors, the end and a row that is still arriving, is left to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from aiomysql.connection import MySQLResult

_HEADER = 4
# A value opens with its length, or with one of these. Some say in how many bytes the length is.
_NULL, _WIDTHS = 0xFB, {0xFC: 2, 0xFD: 3}
_NOT_A_SHORT_ROW = 0xFE  # From here up, a packet's first byte ends the result or means 16 MiB.
_CONTINUED = 0xFFFFFF


class Result(MySQLResult):  # type: ignore[misc]
    """For results without text, as it decodes none."""

    async def _read_rowdata_packet(self) -> None:
        connection, converters = self.connection, [convert for _, convert in self.converters]
        rows: list[tuple[Any, ...]] = []
        while not self._check_packet_is_eof(packet := await connection._read_packet()):
            rows.append(self._read_row_from_packet(packet))
            arrived, size = _cut_rows(bytes(connection._reader._buffer), converters)
            await connection._read_bytes(size)
            connection._next_seq_id = (connection._next_seq_id + len(arrived)) % 256
            rows += arrived
        self.rows = rows


def _cut_rows(
    data: bytes, converters: Sequence[Callable[[bytes], Any] | None]
) -> tuple[list[tuple[Any, ...]], int]:
    """The whole rows at the start of some packets, and how many bytes they take."""
    rows, start = [], 0
    while (at := start + _HEADER) < len(data):
        size = data[start] | data[start + 1] << 8 | data[start + 2] << 16
        if at + size > len(data) or size == _CONTINUED or data[at] >= _NOT_A_SHORT_ROW:
            break
        row: list[Any] = []
        start = at + size
        for convert in converters:
            length, at = data[at], at + 1
            if length == _NULL:
                row.append(None)
                continue
            if length > _NULL:
                width = _WIDTHS[length]
                length, at = int.from_bytes(data[at : at + width], "little"), at + width
            value, at = data[at : at + length], at + length
            row.append(convert(value) if convert else value)
        rows.append(tuple(row))
    return rows, start
