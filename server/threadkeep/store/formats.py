"""The bytes in each column but a thread's record.

Each value here carries a checksum, so damage to it is never read as data.
"""

import asyncio
import zlib
from collections.abc import Iterator

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.agui.log import Entry
from threadkeep.agui.patch import Patch
from threadkeep.agui.transcript import Piece
from threadkeep.limits import MIB
from threadkeep.store.records import Edits, LogRow

# Values stay below the smallest max_allowed_packet that is accepted.
_LOG_ROW_BYTES = 4 * MIB
_PIECE_BYTES = 15 * MIB
_WORTH_COMPRESSING = 256
_SAMPLE_BYTES = 2**14
_WORTH_A_THREAD = MIB // 8
# The first byte of what is compressed: by itself, or with its run's piece for a dictionary.
# Anything else starts with the hex digits of a checksum.
_COMPRESSED, _LIKE_PIECE = b"z", b"y"
_WINDOW = 2**zlib.MAX_WBITS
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


def load[T](data: bytes | None, kind: type[T], number: int = 0) -> T:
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


def dump_patch(changes: Patch, number: int, piece: bytes) -> bytes:
    """An agent that keeps its messages in its state would otherwise have them stored again."""
    data = _seal(codec.encode(changes), number)
    alone, with_piece = _compress(data), data
    if _WORTH_COMPRESSING <= len(data) <= _WINDOW:
        with_piece = _LIKE_PIECE + _deflate(data, primer(piece))
    return with_piece if len(with_piece) < len(alone) // 2 else alone


def primer(piece: bytes) -> bytes:
    """All of a run's piece that its patch depends on."""
    return piece[:_WINDOW]


def needs_piece(data: bytes) -> bool:
    return data.startswith(_LIKE_PIECE)


def load_patch(data: bytes, number: int, piece: bytes) -> Patch:
    if needs_piece(data):
        data = _inflate(_COMPRESSED + data[1:], primer(piece))
    return load(data, Patch, number)


def dump_edits(edits: Edits, number: int) -> bytes:
    return dump(edits, abs(number))


def load_edits(data: bytes, number: int) -> Edits:
    return load(data, Edits, abs(number))


def dump_blob(data: bytes) -> bytes:
    """Its hash is its checksum. The first byte only tells it from a compressed one."""
    middle = data[len(data) // 2 :][:_SAMPLE_BYTES]
    # Photos and videos are compressed already, and trying again would take most of their time.
    is_dense = len(middle) == _SAMPLE_BYTES and len(zlib.compress(middle, 1)) > 0.95 * len(middle)
    return b"=" + data if is_dense else _compress(b"=" + data)


def load_blob(data: bytes) -> bytes:
    return _inflate(data)[1:]


def dump_log(number: int, entries: list[Entry]) -> list[LogRow]:
    """One line for each entry, so that damage to one spares the others."""
    rows: list[tuple[int, bytearray]] = []
    for entry in entries:
        line = _seal(codec.encode(entry), number)
        if not rows or len(rows[-1][1]) + len(line) > _LOG_ROW_BYTES:
            rows.append((entry.position, bytearray()))
        rows[-1][1].extend(line + b"\n")
    return [LogRow(number, position, bytes(lines)) for position, lines in rows]


def dump_log_row(number: int, entries: list[Entry]) -> bytes:
    """What one row holds, compressed, however much that is."""
    return _compress(b"".join(row.events for row in dump_log(number, entries)))


async def compressed(rows: list[LogRow]) -> list[LogRow]:
    def compress() -> list[LogRow]:
        return [LogRow(number, position, _compress(lines)) for number, position, lines in rows]

    is_large = sum(len(row.events) for row in rows) > _WORTH_A_THREAD
    return await asyncio.to_thread(compress) if is_large else compress()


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
    return data if len(data) < _WORTH_COMPRESSING else _COMPRESSED + _deflate(data, _DICTIONARY)


def _deflate(data: bytes, dictionary: bytes) -> bytes:
    # Clearing tables of the usual size would take longer than a small value does.
    memory = min(max((len(data) + len(dictionary)).bit_length() - 6, 1), zlib.DEF_MEM_LEVEL)
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, memLevel=memory, zdict=dictionary)
    return deflater.compress(data) + deflater.flush()


def _inflate(data: bytes, dictionary: bytes = _DICTIONARY, stride: int = 0) -> bytes:
    """As much as can be decompressed. The checksums inside tell how much of it is sound."""
    if not data.startswith(_COMPRESSED):
        return data
    inflater, parts = zlib.decompressobj(-zlib.MAX_WBITS, dictionary), []
    size = stride or len(data)
    try:
        for at in range(1, len(data), size):
            parts.append(inflater.decompress(data[at : at + size]))
    except zlib.error:
        if not stride:  # A call that fails yields nothing, so approach the damage in small steps.
            return _inflate(data, dictionary, 16)
    return b"".join(parts)
