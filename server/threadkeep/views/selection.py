"""Which threads a listing is to have."""

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.model.thread import Thread


class Selection(msgspec.Struct, frozen=True):
    status: str = ""
    metadata: dict[str, Json] = {}
    # None is for both kinds.
    is_archived: bool | None = None

    def has(self, thread: Thread | None) -> bool:
        """None is a damaged thread, of which nothing is known."""
        if thread is None:
            return not (self.status or self.metadata or self.is_archived)
        stored = thread.metadata or {}
        return (
            self.is_archived in (None, thread.is_archived)
            and self.status in ("", thread.standing and thread.standing.status)
            and all(key in stored and _is_same(stored[key], v) for key, v in self.metadata.items())
        )

    @property
    def needle(self) -> bytes:
        """What the record of each such thread has in it, so that SQL can pass over most others."""
        for key, value in self.metadata.items():
            has_one_spelling = isinstance(value, str | bool)
            return b"%b:%b" % (codec.encode(key), codec.encode(value) * has_one_spelling)
        if self.status:
            return b'"status":%b' % codec.encode(self.status)
        return b'"is_archived":true' if self.is_archived else b""


def _is_same(stored: Json, wanted: Json) -> bool:
    """To Python, `true` is 1."""
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)
