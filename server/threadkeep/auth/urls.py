"""The URLs of attachments. Each is its own credential, since an `<img>` sends no token."""

import hmac
import re
from collections.abc import Mapping
from typing import NamedTuple, cast
from urllib.parse import parse_qsl, quote

from threadkeep import clock
from threadkeep.agui.attachments import FORMS, Form, Reference
from threadkeep.errors import Error, Reason
from threadkeep.model.keys import ThreadKey

ROUTE = "/attachments"

_LIFETIME_SECONDS = 86_400
_OURS = re.compile(rf"https?://[^?#\s]*{ROUTE}/([0-9a-f]{{64}})/([0-9a-f]{{64}})(?:\?([^#]*))?")
_LONGEST = 4096
_SIGNED = ("life", "form", "type", "expires")


class Named(NamedTuple):
    # Known only by its digests.
    thread: ThreadKey
    hash: str
    form: Form
    media_type: str


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def url(self, base: str, key: ThreadKey, reference: Reference) -> str:
        thread, (life, name, _, form, media_type) = b"".join(key.digests).hex(), reference
        expires = clock.now() // 1000 + _LIFETIME_SECONDS
        query = _query(str(life), form, media_type, str(expires))
        signature = self._signature(thread, name, query)
        return f"{base}{ROUTE}/{thread}/{name}?{query}&signature={signature}"

    def check(self, thread: str, name: str, query: Mapping[str, str]) -> tuple[ThreadKey, int]:
        """The thread, known only by its digests, and the life that a URL opens."""
        expected = self._signature(thread, name, _query(*(query.get(n, "") for n in _SIGNED)))
        if not hmac.compare_digest(query.get("signature", "").encode(), expected.encode()):
            raise Error(Reason.FORBIDDEN, "The URL's signature is not valid.")
        if int(query["expires"]) * 1000 < clock.now():
            raise Error(Reason.FORBIDDEN, "The URL has expired. Read the thread for a new one.")
        return _key(thread), int(query["life"])

    def _signature(self, thread: str, name: str, query: str) -> str:
        return hmac.digest(self._secret, f"{thread}/{name}?{query}".encode(), "sha256")[:20].hex()


def named_by(url: str) -> Named | None:
    """What a URL of ours names, signed or not."""
    if len(url) > _LONGEST or not (match := _OURS.fullmatch(url)):
        return None
    query = dict(parse_qsl(match[3] or ""))
    form = cast(Form, query["form"]) if query.get("form") in FORMS else "source"
    return Named(_key(match[1]), match[2], form, query.get("type", ""))


def _key(digests: str) -> ThreadKey:
    return ThreadKey("", "", "", bytes.fromhex(digests[:32]), bytes.fromhex(digests[32:]))


def _query(*values: str) -> str:
    pairs = zip(_SIGNED, values, strict=True)
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in pairs)
