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
from threadkeep.store.records import Edits, LogRow

T = TypeVar("T")

# Rows stay far below MySQL's packet limit, even where escaping doubles them.
_LOG_ROW_BYTES = 4 * MIB
_PIECE_BYTES = 16 * MIB
_WORTH_COMPRESSING = 256
_COMPRESSED = b"z"  # Anything else starts with the hex digits of a checksum.
# Primes the compressor, as most values are too short to learn these from. Stored data depends on
# it, so it can never change: another dictionary needs another first byte.
_DICTIONARY = (
    b'"usage":[{"provider":"","model":"","inputTokens":,"outputTokens":,"totalTokens":'
    b'"REASONING_MESSAGE_CONTENT""TOOL_CALL_RESULT","toolCallId":"","toolCallName":"'
    b'"STEP_FINISHED","stepName":""STEP_STARTED""STATE_DELTA","delta":[{"op":"add","path":"/'
    b'","value":{"standing":{"run_id":"","status":"succeeded","end":},"started_at":,"ended_at":'
    b',"ending":"calls":"trail":[,null],"outcome":{"type":"success"},"timestamp":'
    b'"RUN_STARTED","input":{"messages":[{"id":"","role":"user","content":"'
    b'"}],"tools":[],"context":[]},"threadkeep.note":{"TEXT_MESSAGE_START","role":"assistant"'
    b'"TEXT_MESSAGE_END""RUN_FINISHED","threadId":"","runId":"'
    b'{"type":"TEXT_MESSAGE_CONTENT","messageId":"","delta":"'
)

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


def dump_edits(edits: Edits, number: int) -> bytes:
    return dump(edits, abs(number))


def load_edits(data: bytes, number: int) -> Edits:
    return load(data, Edits, abs(number))


def dump_blob(data: bytes) -> bytes:
    """Its hash is its checksum. The first byte only tells it from a compressed one."""
    return _compress(b"=" + data)


def load_blob(data: bytes) -> bytes:
    return _inflate(data)[1:]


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
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, zdict=_DICTIONARY)
    return _COMPRESSED + deflater.compress(data) + deflater.flush()


def _inflate(data: bytes, step: int = 0) -> bytes:
    """As much as can be decompressed. The checksums inside tell how much of it is sound."""
    if not data.startswith(_COMPRESSED):
        return data
    inflater, parts = zlib.decompressobj(-zlib.MAX_WBITS, _DICTIONARY), []
    size = step or len(data)
    try:
        for at in range(1, len(data), size):
            parts.append(inflater.decompress(data[at : at + size]))
    except zlib.error:
        if not step:  # A call that fails yields nothing, so approach the damage in small steps.
            return _inflate(data, 16)
    return b"".join(parts)
