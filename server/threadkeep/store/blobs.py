"""A thread's stored files: their contents by hash, and the edits that refer to them."""

import asyncio
import hashlib
from collections.abc import AsyncIterable, Collection
from typing import Any

from sqlalchemy import Integer, bindparam, delete, or_, select

from threadkeep.errors import Error, Reason
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import formats
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.records import Edits
from threadkeep.store.tables import blobs, edits, threads
from threadkeep.store.writes import insert_if_absent

_PART_BYTES = MIB


class Blobs:
    """Rows carry the thread's `life`, so that erasing a deleted one never touches its successor."""

    def __init__(self, database: Database, key: ThreadKey, thread: Thread) -> None:
        self._execute, self._key = database.execute, key
        self._insert = _INSERT[database.kind]
        self._has_files = thread.has_files
        self._values = bind(key, life=thread.tree.first)

    async def edits(self) -> dict[int, Edits]:
        """By run number. Negative numbers are those of moves of the head."""
        rows = await self._execute(_EDITS, self._values) if self._has_files else []
        try:
            return {number: formats.load_edits(data, number) for number, data in rows}
        except formats.Damaged:
            raise Error(Reason.HISTORY_DAMAGED, "The stored list of files is damaged.") from None

    async def put(self, contents: AsyncIterable[tuple[str, bytes]]) -> None:
        """Store contents by hash. They count only once an edit that refers to them is committed."""
        rows: list[tuple[Any, ...]] = []
        life, size = self._values["life"], 0
        async for name, data in contents:
            for part, start in enumerate(range(0, len(data) or 1, _PART_BYTES)):
                cut = data[start : start + _PART_BYTES]
                is_large = len(cut) > _PART_BYTES // 16
                packed = (
                    await asyncio.to_thread(formats.dump_blob, cut)
                    if is_large
                    else formats.dump_blob(cut)
                )
                rows.append((*self._key.digests, life, bytes.fromhex(name), part, packed))
                # Small statements, since building one holds up every run's tokens.
                if (size := size + len(packed) + 2000) >= _PART_BYTES // 4:
                    await self._execute(self._insert, rows)
                    rows, size = [], 0
        if rows:
            await self._execute(self._insert, rows)

    async def get(self, names: Collection[str]) -> dict[str, bytes]:
        """The contents of those that are stored, and are sound."""
        rows = await self._execute(_BLOBS, self._values | {"hashes": [*map(bytes.fromhex, names)]})
        parts: dict[str, list[bytes]] = {}
        for name, _, data in sorted(rows):
            parts.setdefault(name.hex(), []).append(data)

        def join() -> dict[str, bytes]:
            joined = {name: b"".join(map(formats.load_blob, each)) for name, each in parts.items()}
            return {name: data for name, data in joined.items() if hash_of(data) == name}

        return await asyncio.to_thread(join)

    async def erase_earlier_lives(self) -> None:
        while rows := await self._execute(_OLD_HASHES, self._values):
            await self._execute(_ERASE_BLOBS, self._values | {"hashes": [name for (name,) in rows]})
        await self._execute(_ERASE_EDITS, self._values)

    async def had_company(self, since: int) -> bool:
        """Whether another thread of the user has had a run, or moved files, since a time."""
        return bool(await self._execute(_COMPANY, self._values | {"since": since}))


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_LIFE = bindparam("life", type_=Integer)
_HASHES = blobs.c.hash.in_(bindparam("hashes", expanding=True))
_EDITS = select(*edits.c["number", "data"]).where(of_thread(edits), edits.c.life == _LIFE)
_BLOBS = select(*blobs.c["hash", "part", "data"]).where(
    of_thread(blobs), blobs.c.life == _LIFE, _HASHES
)
_OLD_HASHES = select(blobs.c.hash).where(of_thread(blobs), blobs.c.life < _LIFE).limit(50)
_ERASE_BLOBS = delete(blobs).where(of_thread(blobs), blobs.c.life < _LIFE, _HASHES)
_ERASE_EDITS = delete(edits).where(of_thread(edits), edits.c.life < _LIFE)
_COMPANY = (
    select(threads.c.version)
    .where(threads.c.user_key == bindparam("user"), threads.c.thread_key != bindparam("thread"))
    .where(or_(threads.c.live.is_not(None), threads.c.updated_at > bindparam("since")))
    .limit(1)
)
_INSERT = insert_if_absent(blobs)
