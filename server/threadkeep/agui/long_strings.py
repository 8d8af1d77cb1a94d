"""Finds the strings in encoded JSON that are long enough to be attachments, without parsing it."""

import re

from threadkeep.agui.attachments import LEAST_BASE64, TEXT_KEYS

_AFTER_TEXT_KEY = re.compile(rf'"({"|".join(sorted(TEXT_KEYS))})"\s*:\s*\Z'.encode())
_KEY_BYTES = 24
_BACKSLASH = ord("\\")


def next_long_string(data: bytes | bytearray, start: int = 0) -> tuple[int, int | None]:
    """Where the next one begins and ends, with its quotes. It has no quote inside, and is no text.

    With no end, there is none so far, and the search can go on from there once `data` has grown.
    """
    while (begin := data.find(b'"', start)) != -1:
        if (start := data.rfind(b'"', begin + 1, begin + LEAST_BASE64)) != -1:
            continue
        if (start := data.find(b'"', begin + 1)) == -1:
            return begin, None
        is_whole = _BACKSLASH not in (data[begin - 1], data[start - 1])
        if is_whole and not _AFTER_TEXT_KEY.search(data[max(begin - _KEY_BYTES, 0) : begin]):
            return begin, start + 1
    return len(data), None


def has_long_string(data: bytes) -> bool:
    return len(data) > LEAST_BASE64 and next_long_string(data)[1] is not None
