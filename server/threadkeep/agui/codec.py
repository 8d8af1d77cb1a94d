"""JSON, in and out."""

import json
import re

import msgspec

from threadkeep.agui.events import Json, Violation

MAX_NESTING = 128

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

_CONTAINERS = (dict, list)
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(data: bytes | str, *, keep_halves_in: str = "") -> Json:
    """Decode JSON from outside into a value that `encode` is sure to accept.

    Half of a surrogate pair becomes U+FFFD, except in a string under the top-level key
    `keep_halves_in`, where the caller expects the other half to follow.
    """
    try:
        try:
            value = decode(data)
        except msgspec.DecodeError, UnicodeError:
            # msgspec refuses half a surrogate pair, which is valid JSON, and Python's NaN.
            value = _mend_all(json.loads(data), keep_halves_in)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Violation(f"not JSON ({error})") from None
    if len(data) > 2 * MAX_NESTING and _brackets(data) > MAX_NESTING:
        check_nesting(value)
    return value


def is_json(text: str) -> bool:
    try:
        parse(text)
    except Violation:
        return False
    return True


def has_halves(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def mend(text: str) -> str:
    """Join surrogate pairs, and replace halves that have no partner."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_nesting(value: Json, depth: int = 0) -> None:
    level = [value]
    while level := [item for item in level if isinstance(item, _CONTAINERS)]:
        depth += 1
        if depth > MAX_NESTING:
            raise _too_deep()
        level = [
            child for item in level for child in (item.values() if type(item) is dict else item)
        ]


def _brackets(data: bytes | str) -> int:
    return sum(map(data.count, "{[" if isinstance(data, str) else b"{["))  # type: ignore[arg-type]


def _mend_all(value: Json, spared: str) -> Json:
    mended = decode(encode(_mend_strings(value)))  # The round trip turns NaN into null.
    if isinstance(value, dict) and spared and isinstance(value.get(spared), str):
        mended[spared] = value[spared]
    return mended


def _mend_strings(value: Json) -> Json:
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, list):
        return [_mend_strings(item) for item in value]
    if isinstance(value, dict):
        return {mend(key): _mend_strings(item) for key, item in value.items()}
    return value


def _too_deep() -> Violation:
    return Violation(f"JSON nested deeper than the limit of {MAX_NESTING} levels")
