"""A workspace's files as they were before a run, for whoever ends the run after a handover."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from threadkeep.files.ledger import Files
from threadkeep.limits import MIB

# Nobody knows which files the run will change, so the contents of the smallest are kept.
CONTENT_BYTES = 4 * MIB
MOST_FILES = 20_000


class Baseline(msgspec.Struct, frozen=True):
    identity: str
    path: str
    files: Files
    # By hash.
    contents: dict[str, bytes]

    @classmethod
    async def of(
        cls,
        identity: str,
        path: str,
        files: Files,
        read: Callable[[str, str], Awaitable[bytes | None]],
    ) -> Baseline:
        contents, room = {}, CONTENT_BYTES
        for name, version in sorted(files.items(), key=lambda each: each[1].size):
            if version.size > room:
                break
            is_new = version.hash and version.hash not in contents
            if is_new and (data := await read(name, version.hash)) is not None:
                contents[version.hash] = data
                room -= len(data)
        return cls(identity, path, files, contents)

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def load(cls, data: bytes) -> Baseline | None:
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(data, type=cls)
        return None
