"""Keeps a request's forwarded headers until its run is sent, perhaps by another instance."""

from collections.abc import Mapping, Sequence

import msgspec
from cachetools import TTLCache

from threadkeep.auth.seals import Seals
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Item
from threadkeep.settings import Settings

Headers = Mapping[str, str]

# The key, in an item's stored request, of its sealed headers.
SEALED = "threadkeep.headers"

_MOST_REMEMBERED, _REMEMBERED_SECONDS = 100_000, 86_400


class Forwarding:
    def __init__(self, settings: Settings) -> None:
        self._names = settings.forward_header
        self._seals = Seals([key.encode() for key in settings.seal_key])
        self._remembered: TTLCache[object, Headers] = TTLCache(
            _MOST_REMEMBERED, _REMEMBERED_SECONDS
        )

    def required(self, headers: Headers) -> list[str]:
        """The names of those that a run must not go without. Tracing can."""
        return [name for name in self._names if name in headers]

    def seal(self, key: ThreadKey, run_id: str, headers: Headers) -> str:
        """Nothing, without `--seal-key`."""
        if not (self._seals and headers):
            return ""
        return self._seals.seal(msgspec.json.encode(headers), _place(key, run_id)).hex()

    def unseal(
        self, key: ThreadKey, run_id: str, sealed: str, required: Sequence[str]
    ) -> Headers | None:
        """None if the required ones cannot be had."""
        if data := self._seals.open(bytes.fromhex(sealed), _place(key, run_id)):
            return msgspec.json.decode(data, type=dict[str, str])
        return None if required else {}

    def remember(self, key: ThreadKey, item: Item, headers: Headers) -> None:
        if headers and all(name in headers for name in item.headers):
            self._remembered[key, item.id, item.sender] = headers

    def recall(self, key: ThreadKey, item: Item, sealed: str = "") -> Headers | None:
        """None if the required ones cannot be had."""
        known = self._remembered.get((key, item.id, item.sender))
        return known or self.unseal(key, item.id, sealed, item.headers)

    def forget(self, key: ThreadKey, item: Item) -> None:
        self._remembered.pop((key, item.id, item.sender), None)


def _place(key: ThreadKey, run_id: str) -> bytes:
    return key.thread_key + run_id.encode()
