"""The names of threads, and the ids that are worked out from other names."""

import hashlib
from typing import NamedTuple
from uuid import UUID

import msgspec

from threadkeep import limits
from threadkeep.agui.events import Json
from threadkeep.errors import invalid


class ThreadKey(NamedTuple):
    """Names a thread. Rows carry the digests, which compare byte for byte under any collation."""

    app: str
    user_id: str
    thread_id: str
    user_key: bytes
    thread_key: bytes

    @classmethod
    def of(cls, app: str, user_id: str, thread_id: str) -> ThreadKey:
        return cls(app, user_id, thread_id, digest(app, user_id), digest(app, user_id, thread_id))

    @property
    def digests(self) -> tuple[bytes, bytes]:
        """The first two columns of each of its rows."""
        return self[3:]

    def __repr__(self) -> str:
        return f"thread {self.thread_id!r} of {self.user_id!r} in {self.app!r}"


def digest(*names: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode(names)).digest()[:16]


def derived_id(*names: str) -> str:
    """An id that looks like any other, but is the same whenever the names are."""
    return str(UUID(bytes=digest(*names), version=4))


def receipt(command: str, request_id: str) -> str:
    """What a thread keeps of a request that took effect, so that a retry does not."""
    return digest(command, request_id)[:8].hex() if request_id else ""


def check_id(value: Json, field: str) -> str:
    if not isinstance(value, str) or not value:
        raise invalid(field, "expected a string that is not empty")
    if len(value.encode()) > limits.ID_BYTES:
        raise limits.exceeded(field, limits.ID_BYTES)
    return value
