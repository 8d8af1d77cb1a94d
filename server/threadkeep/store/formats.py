"""The bytes in each column. Everything carries a checksum, so damage is never read as data."""

import zlib
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.agui.log import Entry
from threadkeep.agui.transcript import Piece
from threadkeep.limits import MIB
from threadkeep.store.records import LogRow

T = TypeVar("T")

# Rows stay far below MySQL's packet limit, even where escaping doubles them.
_LOG_ROW_BYTES = 4 * MIB
_PIECE_BYTES = 16 * MIB
_WORTH_COMPRESSING = 512
_COMPRESSED = b"z"  # Anything else starts with the hex digits of a checksum.

_decode_piece = msgspec.json.Decoder(Piece).decode
_decode_entry = msgspec.json.Decoder(Entry).decode


class Damaged(Exception):
    """Stored bytes are missing, or are not what was written."""


def dump(value: Json, number: int = 0) -> bytes:
    """Encode a value. `number` is the run that it belongs to, so that no other can claim it."""
    return _compress(_seal(codec.encode(value), number))


def load(data: bytes | None, kind: type[T], number: int = 0) -> T:
    return msgspec.json.decode(_unseal(_inflate(data or b""), number), type=kind)


def dump_piece(piece: Piece, number: int) -> bytes:
    head = codec.encode(msgspec.structs.replace(piece, body=b""))
    if len(head) + len(piece.body) > _PIECE_BYTES:
        return b""  # Too large for one row. Readers fold the log instead.
    return _seal(b"%b\n%b" % (head, piece.body), number)


def load_piece(data: bytes | None, number: int) -> Piece:
    head, _, body = _unseal(data or b"", number).partition(b"\n")
    piece = _decode_piece(head)
    piece.body = body
    return piece


def dump_log(number: int, entries: list[Entry], *, compress: bool = False) -> list[LogRow]:
    """One line for each entry, so that damage to one spares the others."""
    rows: list[tuple[int, bytearray]] = []
    for entry in entries:
        line = _seal(codec.encode(entry), number)
        if not rows or len(rows[-1][1]) + len(line) > _LOG_ROW_BYTES:
            rows.append((entry.position, bytearray()))
        rows[-1][1].extend(line + b"\n")
    pack = _compress if compress else bytes
    return [LogRow(number, position, pack(bytes(lines))) for position, lines in rows]


def load_log(row: LogRow) -> Iterator[Entry | None]:
    """The row's entries, with None for each that cannot be read."""
    for line in _inflate(row.events).splitlines():
        try:
            yield _decode_entry(_unseal(line, row.number))
        except Damaged:
            yield None


def _seal(payload: bytes, number: int) -> bytes:
    return b"%08x%b" % (zlib.crc32(payload, number), payload)


def _unseal(data: bytes, number: int) -> bytes:
    payload = data[8:]
    if data[:8] != b"%08x" % zlib.crc32(payload, number):
        raise Damaged
    return payload


def _compress(data: bytes) -> bytes:
    if len(data) < _WORTH_COMPRESSING:
        return data
    return _COMPRESSED + zlib.compress(data, 1, wbits=-zlib.MAX_WBITS)


def _inflate(data: bytes) -> bytes:
    """As much as can be decompressed. The checksums inside tell how much of it is sound."""
    if not data.startswith(_COMPRESSED):
        return data
    try:
        return zlib.decompress(data[1:], wbits=-zlib.MAX_WBITS)
    except zlib.error:
        inflater, salvaged = zlib.decompressobj(wbits=-zlib.MAX_WBITS), bytearray()
        for at in range(1, len(data), 16):
            try:
                salvaged += inflater.decompress(data[at : at + 16])
            except zlib.error:
                break
        return bytes(salvaged)
