"""Swaps the bytes of attachments for references, and back.

A reference is a string that stands where the base64 stood. Only references are folded and stored.
A viewer gets a URL in place of each, and the agent gets the bytes again.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple, cast
from urllib.parse import quote, unquote

from threadkeep.agui import codec
from threadkeep.agui.events import Json, omit, pick

# Data of up to this many bytes stays where it is.
INLINE_BYTES = 256 * 1024
LEAST_BASE64 = INLINE_BYTES * 4 // 3
TYPE_LENGTH = 200

# What a reference stands for: a part's `data` source, a `data:` URL, or base64 by itself.
Form = Literal["source", "data-url", "base64"]
FORMS: tuple[Form, ...] = ("source", "data-url", "base64")
# What people and models write is never an attachment, whatever it looks like.
TEXT_KEYS = frozenset({"content", "text", "delta", "arguments"})

_PREFIX = "threadkeep-attachment:"
_MARK = b'"' + _PREFIX.encode()
_FIELDS = r"([0-9]{1,9})/([0-9a-f]{64})/([0-9]{1,9})/(source|data-url|base64)/([\w.~%-]*)"
_REFERENCE = re.compile(_PREFIX + _FIELDS, re.ASCII)
_IN_JSON = re.compile(f'"{_PREFIX}{_FIELDS}"'.encode())
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_TO_STANDARD = str.maketrans("-_", "+/", " \t\r\n=")
_EVENT_KEYS = {
    "MESSAGES_SNAPSHOT": "messages",
    "STATE_SNAPSHOT": "snapshot",
    "STATE_DELTA": "delta",
    "TOOL_CALL_RESULT": "content",
    "ACTIVITY_SNAPSHOT": "content",
    "ACTIVITY_DELTA": "patch",
}


class Reference(NamedTuple):
    # The number of its thread's first run, which a deletion moves on.
    life: int
    hash: str
    size: int
    form: Form
    media_type: str

    def __str__(self) -> str:
        media_type = quote(self.media_type, safe="")
        return f"{_PREFIX}{self.life}/{self.hash}/{self.size}/{self.form}/{media_type}"

    @classmethod
    def parse(cls, value: Json) -> Reference | None:
        match = _REFERENCE.fullmatch(value) if type(value) is str else None
        if not match:
            return None
        life, name, size, form, media_type = match.groups()
        return cls(int(life), name, int(size), cast(Form, form), unquote(media_type))

    @property
    def base64_length(self) -> int:
        return (self.size + 2) // 3 * 4


def has_references(encoded: bytes) -> bool:
    return _MARK in encoded


def split(encoded: bytes) -> Iterator[bytes | Reference]:
    """Encoded JSON, cut at each string that is a reference. Its quotes go with it."""
    start = 0
    for match in _IN_JSON.finditer(encoded):
        yield encoded[start : match.start()]
        yield cast(Reference, Reference.parse(match[0][1:-1].decode()))
        start = match.end()
    yield encoded[start:]


def references_in(encoded: bytes) -> list[Reference]:
    return [each for each in split(encoded) if isinstance(each, Reference)]


def inline_length(encoded: bytes) -> int:
    """About how long encoded JSON is with its attachments in it."""
    return len(encoded) + sum(each.base64_length for each in references_in(encoded))


class Detacher:
    """Takes attachments out of JSON, and keeps their bytes by hash in `contents`.

    Base64 with line breaks, without padding or in the URL's alphabet comes back in the standard
    spelling. With `is_exact`, what would not come back as it is stays where it is. Unless it
    `takes`, it only makes a `url` source of a `data` source that has a reference already.
    """

    def __init__(
        self,
        life: int,
        *,
        is_exact: bool = False,
        takes: bool = True,
        copies_of: Collection[str] | None = None,
    ) -> None:
        """With `copies_of`, it takes base64 by itself that has such a hash, or that it has seen."""
        self.life, self._copies_of = life, copies_of
        self.contents: dict[str, bytes] = {}
        self._is_exact, self._takes = is_exact, takes

    def detach(self, value: Json) -> Json:
        return _rewritten(value, self._holder, self._string, TEXT_KEYS)

    def detach_strings(self, value: Json) -> Json:
        """Only `data:` URLs and copies. A source keeps its type, even if its value is a copy."""
        return _rewritten(value, dict, self._string, TEXT_KEYS)

    def detach_event(self, event: Json) -> Json:
        """The very same object if it is of a kind that holds no messages and no state."""
        key = _EVENT_KEYS.get(str(event.get("type"))) if type(event) is dict else None
        return event | self.detach(pick(event, key)) if key else event

    def take(self, text: str) -> Reference | None:
        """A reference to a `data:` URL or to base64, if it is one of those and is large."""
        if len(text) < LEAST_BASE64 or not self._takes:
            return None
        head = _DATA_URL.match(text)
        data = self._decode(text[head.end() :] if head else text)
        if data is None or len(data) <= INLINE_BYTES:
            return None
        name = hashlib.sha256(data).hexdigest()
        self.contents[name] = data
        if head:
            return Reference(self.life, name, len(data), "data-url", head[1])
        return Reference(self.life, name, len(data), "base64", "")

    def _string(self, text: str) -> str:
        if len(text) < LEAST_BASE64:
            return text
        if text.startswith("data:"):
            return str(self.take(text) or text)
        if self._copies_of is None or not (self._copies_of or self.contents):
            return text
        trial = Detacher(self.life, is_exact=True)
        copy = trial.take(text)
        if copy and (copy.hash in self._copies_of or copy.hash in self.contents):
            self.contents |= trial.contents
            return str(copy)
        return text

    def _holder(self, holder: dict[str, Json]) -> dict[str, Json]:
        kind = holder.get("type")
        text = holder.get("value" if kind == "data" else "data")
        if kind not in ("data", "binary") or type(text) is not str:
            return holder
        if kind == "data" and not isinstance(_media_type_of(holder), str):
            return holder  # It is no source, or one that is about to be refused.
        reference = Reference.parse(text) or self.take(text)
        if reference is None:
            return holder
        if reference.form == "data-url" and self._is_exact:  # Some clients put a whole URL there.
            return holder
        name = str(_as_source(reference, holder))
        if kind == "binary":
            return omit(holder, "data") | {"url": name}
        return holder | {"type": "url", "value": name}

    def _decode(self, text: str) -> bytes | None:
        try:
            data = base64.b64decode(text, validate=True)
            if base64.b64encode(data[-(len(data) % 3 or 3) :]).decode() == text[-4:]:
                return data
        except ValueError:
            pass
        if self._is_exact:
            return None
        plain = text.translate(_TO_STANDARD)
        try:
            return base64.b64decode(plain + "=" * (-len(plain) % 4), validate=True)
        except ValueError:
            return None


def strings_in(value: Json) -> list[str]:
    """All that `with_references` looks at."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    _rewritten(value, lambda holder: holder, note, TEXT_KEYS)
    return found


def with_references(value: Json, references: Mapping[str, Reference]) -> Json:
    """The value with each of these strings, which are URLs, replaced by its reference."""

    def source(holder: dict[str, Json]) -> dict[str, Json]:
        url = holder.get("value")
        reference = references.get(url) if type(url) is str else None
        if not reference or reference.form != "source" or holder.get("type") != "url":
            return holder
        reference = _as_source(reference, holder)
        typed = {} if _media_type_of(holder) else {"mimeType": reference.media_type}
        return holder | {"value": str(reference)} | typed

    return _rewritten(value, source, lambda text: str(references.get(text, text)), TEXT_KEYS)


def with_url_sources(value: Json) -> Json:
    """A `data` source that has a reference already becomes a `url` one."""
    return Detacher(0, takes=False).detach(value)


def as_inline(encoded: bytes, is_held: Callable[[Reference], bool]) -> bytes:
    """Encoded JSON whose sources are `data` again, and only lack their base64."""

    def source(holder: dict[str, Json]) -> dict[str, Json]:
        kind = holder.get("type")
        reference = Reference.parse(holder.get("value" if kind == "url" else "url"))
        if kind not in ("url", "binary") or not reference or reference.form != "source":
            return holder
        if not is_held(reference):
            return holder
        name = str(reference._replace(form="base64"))
        if kind == "binary":
            return omit(holder, "url") | {"data": name}
        return holder | {"type": "data", "value": name}

    return codec.encode(_rewritten(codec.decode(encoded), source, str, frozenset()))


def opening_of(reference: Reference) -> bytes:
    """What comes before its base64 in encoded JSON. A quote comes after."""
    head = "" if reference.form == "base64" else f"data:{reference.media_type};base64,"
    return codec.encode(head)[:-1]


def _as_source(reference: Reference, holder: dict[str, Json]) -> Reference:
    media_type = str(_media_type_of(holder) or reference.media_type)[:TYPE_LENGTH]
    return reference._replace(form="source", media_type=media_type)


def _media_type_of(holder: dict[str, Json]) -> Json:
    return holder.get("mimeType", holder.get("mime_type"))


def _rewritten(
    value: Json,
    holder: Callable[[dict[str, Json]], dict[str, Json]],
    string: Callable[[str], str],
    spared: frozenset[str],
) -> Json:
    """A copy, with each object and then each string changed, but for strings at `spared` keys."""
    if type(value) is dict:
        return {
            key: item
            if key in spared and type(item) is str
            else _rewritten(item, holder, string, spared)
            for key, item in holder(value).items()
        }
    if type(value) is list:
        return [_rewritten(item, holder, string, spared) for item in value]
    return string(value) if type(value) is str else value
