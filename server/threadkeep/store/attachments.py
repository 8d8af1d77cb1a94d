"""The attachments that one life of a thread holds."""

import asyncio
import base64
import hashlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import aclosing

from sqlalchemy import Integer, bindparam, select

from threadkeep.agui.attachments import Reference, as_inline, opening_of, references_in, split
from threadkeep.errors import Error, Reason
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import thread_record
from threadkeep.store.blobs import PART_BYTES, Blobs, BlobStore
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.tables import attachments, signing_keys, threads
from threadkeep.store.writes import insert_if_absent

_HASHES_AT_ONCE = 500
_URL_KEY = b"attachment URLs."


class Attachments:
    def __init__(self, store: BlobStore, key: ThreadKey, life: int) -> None:
        self.key, self.life = key, life
        self._store = store
        self._execute = store.database.execute
        self._blobs = Blobs(store, key, life)

    async def sizes(self, names: Collection[str]) -> dict[str, int]:
        """Of those that it holds, by hash."""
        hashes = [*map(bytes.fromhex, names)]
        found: dict[str, int] = {}
        for start in range(0, len(hashes), _HASHES_AT_ONCE):
            some = bind(self.key, life=self.life, hashes=hashes[start : start + _HASHES_AT_ONCE])
            found |= {name.hex(): size for name, size in await self._execute(_SIZES, some)}
        return found

    async def all(self) -> list[tuple[str, int]]:
        """The hash and size of each."""
        rows = await self._execute(_ALL, bind(self.key, life=self.life))
        return sorted((name.hex(), size) for name, size in rows)

    async def keep(self, contents: Mapping[str, bytes]) -> bool:
        """Store those that are new. False, with none kept, if the thread has been deleted."""
        held = await self.sizes(contents)
        if not (new := {name: data for name, data in contents.items() if name not in held}):
            return True

        async def each() -> AsyncIterator[tuple[str, bytes]]:
            for item in new.items():
                yield item

        await self._blobs.put(each())
        rows = [(*self.key.digests, self.life, bytes.fromhex(n), len(new[n])) for n in new]
        await self._execute(_INSERT[self._store.database.kind], rows)
        if await self.is_alive():
            return True
        # The deletion's own erasing may have come before these.
        await Blobs(self._store, self.key, self.life + 1).erase_earlier_lives()
        return False

    async def is_alive(self) -> bool:
        return await life_of(self._store, self.key) == self.life

    async def read(self, name: str, size: int, wanted: range) -> AsyncGenerator[bytes]:
        """Some of the bytes, a part at a time. Damage to the whole raises before its last part."""
        digest = hashlib.sha256() if len(wanted) == size else None
        for start in range(wanted.start - wanted.start % PART_BYTES, wanted.stop, PART_BYTES):
            data = await self._blobs.part(name, start // PART_BYTES)
            if len(data) != min(PART_BYTES, size - start):
                raise _damaged(name)
            if digest:
                await asyncio.to_thread(digest.update, data)
                if start + PART_BYTES >= size and digest.hexdigest() != name:
                    raise _damaged(name)
            yield data[max(wanted.start - start, 0) : wanted.stop - start]

    async def inlined(self, encoded: bytes) -> Inlined:
        """Encoded JSON with the bytes in place of its references."""
        sizes = await self.sizes({each.hash for each in references_in(encoded)})

        def is_held(reference: Reference) -> bool:
            return sizes.get(reference.hash) == reference.size

        def cut() -> list[bytes | Reference]:
            # What only looks like a reference is someone's own text.
            return [
                each if isinstance(each, bytes) or is_held(each) else b'"%b"' % str(each).encode()
                for each in split(as_inline(encoded, is_held))
            ]

        return Inlined(self, await asyncio.to_thread(cut))


class Inlined:
    """Encoded JSON that reads its attachments as it is itself read, any number of times."""

    def __init__(self, held: Attachments, parts: list[bytes | Reference]) -> None:
        self._held, self._parts = held, parts
        self.names = {each.hash for each in parts if isinstance(each, Reference)}
        self.size = sum(
            len(each) if isinstance(each, bytes) else len(opening_of(each)) + each.base64_length + 1
            for each in parts
        )
        # Why the last reading stopped, for a reader that would hide the cause.
        self.failure: Error | None = None

    async def chunks(self) -> AsyncGenerator[bytes]:
        self.failure = None
        try:
            for each in self._parts:
                if isinstance(each, bytes):
                    yield each
                    continue
                yield opening_of(each)
                rest = b""
                async with aclosing(
                    self._held.read(each.hash, each.size, range(each.size))
                ) as read:
                    async for part in read:
                        data = rest + part
                        whole = len(data) - len(data) % 3
                        rest = data[whole:]
                        yield base64.b64encode(data[:whole])
                yield base64.b64encode(rest) + b'"'
        except Error as error:
            self.failure = error
            raise

    async def whole(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])


async def life_of(store: BlobStore, key: ThreadKey) -> int:
    """Needs only the key's digests."""
    rows = await store.database.execute(_RECORD, bind(key))
    return (thread_record.load(rows[0][0]) if rows else Thread()).tree.first


async def shared_secret(database: Database) -> bytes:
    """What all instances on this database sign the URLs of attachments with, and tickets."""
    while not (rows := await database.execute(_SECRET, {"id": _URL_KEY})):
        await database.execute(_MAKE_SECRET[database.kind], [(_URL_KEY, secrets.token_bytes(32))])
    return bytes(rows[0][0])


def _damaged(name: str) -> Error:
    message = f"The stored attachment {name} is missing or damaged."
    return Error(Reason.HISTORY_DAMAGED, message, hash=name)


_ALL = select(*attachments.c["hash", "size"]).where(
    of_thread(attachments), attachments.c.life == bindparam("life", type_=Integer)
)
_SIZES = _ALL.where(attachments.c.hash.in_(bindparam("hashes", expanding=True)))
_INSERT = insert_if_absent(attachments)
_RECORD = select(threads.c.record).where(of_thread(threads))
_SECRET = select(signing_keys.c.secret).where(signing_keys.c.id == bindparam("id"))
_MAKE_SECRET = insert_if_absent(signing_keys)
