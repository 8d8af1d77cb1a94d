"""The contents of a thread's files and attachments by hash, and the edits that refer to files.

With a bucket, contents go there. Those that were stored before it was set stay in the database.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Collection
from typing import Any, NamedTuple

from sqlalchemy import Integer, bindparam, delete, select

from threadkeep.errors import Error, Reason
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.store import formats
from threadkeep.store.bucket import Bucket
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.records import Edits
from threadkeep.store.tables import attachments, blobs, edits
from threadkeep.store.writes import insert_if_absent
from threadkeep.tasks import for_each

PART_BYTES = MIB

_OBJECTS_AT_ONCE = 16


class BlobStore(NamedTuple):
    database: Database
    bucket: Bucket | None = None


class Blobs:
    """Rows carry the thread's `life`, so that erasing a deleted one never touches its successor."""

    def __init__(
        self, store: BlobStore, key: ThreadKey, life: int, *, has_files: bool = False
    ) -> None:
        self._execute, self._bucket = store.database.execute, store.bucket
        self._key, self._life = key, life
        self._insert = _INSERT[store.database.kind]
        self._has_files = has_files
        self._values = bind(key, life=life)

    async def edits(self) -> dict[int, Edits]:
        """By run number. Negative numbers are those of moves of the head."""
        rows = await self._execute(_EDITS, self._values) if self._has_files else []
        try:
            return {number: formats.load_edits(data, number) for number, data in rows}
        except formats.Damaged:
            raise Error(Reason.HISTORY_DAMAGED, "The stored list of files is damaged.") from None

    async def put(self, contents: AsyncIterable[tuple[str, bytes]]) -> None:
        """Store contents by hash. They count only once a row that refers to them is committed."""
        if self._bucket:
            await self._put_objects(self._bucket, contents)
        else:
            await self._put_rows(contents, 0)

    async def put_stretch(self, name: str, start: int, data: bytes) -> None:
        """Some whole parts of a content. A bucket takes only all of one, so these become rows."""

        async def only() -> AsyncIterator[tuple[str, bytes]]:
            yield name, data

        await self._put_rows(only(), start // PART_BYTES)

    async def _put_rows(self, contents: AsyncIterable[tuple[str, bytes]], first_part: int) -> None:
        rows: list[tuple[Any, ...]] = []
        life, size = self._life, 0
        async for name, data in contents:
            for part, start in enumerate(range(0, len(data) or 1, PART_BYTES), first_part):
                cut = data[start : start + PART_BYTES]
                is_large = len(cut) > PART_BYTES // 16
                packed = (
                    await asyncio.to_thread(formats.dump_blob, cut)
                    if is_large
                    else formats.dump_blob(cut)
                )
                rows.append((*self._key.digests, life, bytes.fromhex(name), part, packed))
                # Small statements, since building one holds up every run's tokens.
                if (size := size + len(packed) + 2000) >= PART_BYTES // 4:
                    await self._execute(self._insert, rows)
                    rows, size = [], 0
        if rows:
            await self._execute(self._insert, rows)

    async def get(self, names: Collection[str]) -> dict[str, bytes]:
        """The contents of those that are stored, and are sound."""
        objects = await self._get_objects(self._bucket, names) if self._bucket else {}
        hashes = [bytes.fromhex(name) for name in names if name not in objects]
        rows = await self._execute(_BLOBS, self._values | {"hashes": hashes}) if hashes else []
        parts: dict[str, list[bytes]] = {}
        for name, _, data in sorted(rows):
            parts.setdefault(name.hex(), []).append(data)

        def join() -> dict[str, bytes]:
            joined = {name: b"".join(map(formats.load_blob, each)) for name, each in parts.items()}
            return {
                name: data for name, data in (joined | objects).items() if hash_of(data) == name
            }

        return await asyncio.to_thread(join)

    async def part(self, name: str, number: int) -> bytes:
        """One stretch of `PART_BYTES`, unchecked. Empty if it is not stored."""
        if self._bucket:
            wanted = range(number * PART_BYTES, (number + 1) * PART_BYTES)
            if data := await self._bucket.get(self._key, self._life, name, wanted):
                return data
        values = self._values | {"hash": bytes.fromhex(name), "part": number}
        rows = await self._execute(_PART, values)
        return await asyncio.to_thread(formats.load_blob, rows[0][0]) if rows else b""

    async def erase_earlier_lives(self) -> None:
        await self._execute(_ERASE_ATTACHMENTS, self._values)
        while rows := await self._execute(_OLD_HASHES, self._values):
            await self._execute(_ERASE_BLOBS, self._values | {"hashes": [name for (name,) in rows]})
        await self._execute(_ERASE_EDITS, self._values)
        if self._bucket:
            await self._bucket.erase_before(self._key, self._life)

    async def _put_objects(
        self, bucket: Bucket, contents: AsyncIterable[tuple[str, bytes]]
    ) -> None:
        async def put(item: tuple[str, bytes]) -> None:
            await bucket.put(self._key, self._life, *item)

        batch, size = [], 0
        async for item in contents:
            batch.append(item)
            if (size := size + len(item[1])) >= _OBJECTS_AT_ONCE * PART_BYTES or len(batch) >= 256:
                await for_each(batch, put, _OBJECTS_AT_ONCE)
                batch, size = [], 0
        await for_each(batch, put, _OBJECTS_AT_ONCE)

    async def _get_objects(self, bucket: Bucket, names: Collection[str]) -> dict[str, bytes]:
        found = {}

        async def get(name: str) -> None:
            if (data := await bucket.get(self._key, self._life, name)) is not None:
                found[name] = data

        await for_each(names, get, _OBJECTS_AT_ONCE)
        return found


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_LIFE = bindparam("life", type_=Integer)
_HASHES = blobs.c.hash.in_(bindparam("hashes", expanding=True))
_EDITS = select(*edits.c["number", "data"]).where(of_thread(edits), edits.c.life == _LIFE)
_BLOBS = select(*blobs.c["hash", "part", "data"]).where(
    of_thread(blobs), blobs.c.life == _LIFE, _HASHES
)
_PART = select(blobs.c.data).where(
    of_thread(blobs),
    blobs.c.life == _LIFE,
    blobs.c.hash == bindparam("hash"),
    blobs.c.part == bindparam("part"),
)
_OLD_HASHES = select(blobs.c.hash).where(of_thread(blobs), blobs.c.life < _LIFE).limit(50)
_ERASE_BLOBS = delete(blobs).where(of_thread(blobs), blobs.c.life < _LIFE, _HASHES)
_ERASE_EDITS = delete(edits).where(of_thread(edits), edits.c.life < _LIFE)
_ERASE_ATTACHMENTS = delete(attachments).where(of_thread(attachments), attachments.c.life < _LIFE)
_INSERT = insert_if_absent(blobs)
