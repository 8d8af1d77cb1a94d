"""The rows of the search index: reading them with their threads, and replacing them."""

import struct
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import and_, bindparam, delete, insert, select, tuple_

from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store import thread_record
from threadkeep.store.database import Database
from threadkeep.store.queries import bind, of_thread, of_threads
from threadkeep.store.sql import Query
from threadkeep.store.tables import search_runs, search_threads, threads
from threadkeep.store.writes import upsert

# The first two columns of a thread's rows.
Digests = tuple[bytes, bytes]
TITLE = 0


class Entry(NamedTuple):
    """What the index has of a thread. A deleted one keeps an empty entry."""

    active_at: int = 0
    # Counts its replacements, so that of two instances that make one at once, one is refused.
    revision: int = 0
    # Digests of the thread's epoch and title.
    epoch: bytes = bytes(16)
    title: bytes = bytes(16)
    # It has the terms of the branch up to this run.
    tip: int = 0
    sieve: bytes = b""


class Indexed(NamedTuple):
    """A thread and its entry, as of one moment. A damaged thread is as one that does not exist."""

    key: ThreadKey
    thread: Thread
    entry: Entry


class Replacement(NamedTuple):
    key: ThreadKey
    entry: Entry
    # The terms of this run and of all later ones go.
    drops_from: int | None
    terms: dict[int, set[int]]


class SearchIndex:
    """Threads that are passed together must be on one shard."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, keys: Collection[Digests]) -> list[Indexed]:
        found = []
        for row in await self._database.execute(_READ, {"keys": sorted(keys)}):
            app, user_id, thread_id = (name.decode(errors="replace") for name in row[:3])
            thread = Thread()
            with suppress(thread_record.DamagedThread):
                thread = thread_record.load(row[5])
            entry = Entry() if row[6] is None else Entry(*row[6:])
            found.append(Indexed(ThreadKey(app, user_id, thread_id, *row[3:5]), thread, entry))
        return found

    async def terms(self, keys: Collection[Digests]) -> dict[bytes, dict[int, bytes]]:
        """By thread key and run number, packed."""
        found: dict[bytes, dict[int, bytes]] = {thread_key: {} for _, thread_key in keys}
        rows = await self._database.execute(_TERMS, {"keys": sorted(keys)})
        for thread_key, number, packed in rows:
            found[thread_key][number] = packed
        return found

    async def replace(self, replacements: Sequence[Replacement]) -> None:
        """All or none. Raises `Overtaken` if an entry has been replaced since it was read."""
        ordered = sorted(replacements, key=lambda each: each.key.digests)
        old = [
            (*key.digests, entry.revision - 1) for key, entry, *_ in ordered if entry.revision > 1
        ]
        queries = [Query(_DELETE_ENTRIES, {"entries": old})] if old else []
        entries = [(key.user_key, e.active_at, key.thread_key, *e[1:]) for key, e, *_ in ordered]
        queries.append(Query(_INSERT_ENTRIES, entries))
        rows: list[tuple[Any, ...]] = []
        for key, _, drops_from, terms in ordered:
            if drops_from is not None:
                queries.append(Query(_DROP_TERMS, bind(key, number=drops_from)))
            rows += [(*key.digests, number, pack(each)) for number, each in terms.items()]
        if rows:
            queries.append(Query(_PUT_TERMS[self._database.kind], rows))
        async with self._database.transaction(ordered[0].key.user_key) as link:
            await link.run(queries, commit=True)


def pack(terms: Collection[int]) -> bytes:
    return struct.pack(f"<{len(terms)}I", *terms)


def unpack(packed: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(packed) // 4}I", packed)


_entries = search_threads.c
_READ = (
    select(*threads.c["app", "user_id", "thread_id", "user_key", "thread_key", "record"])
    .add_columns(*(_entries[name] for name in Entry._fields))
    .outerjoin_from(
        threads,
        search_threads,
        and_(_entries.user_key == threads.c.user_key, _entries.thread_key == threads.c.thread_key),
    )
    .where(of_threads(threads))
    .with_hint(search_threads, "FORCE INDEX (search_threads_by_key)", "mysql")
)
_TERMS = select(*search_runs.c["thread_key", "number", "terms"]).where(of_threads(search_runs))
_DELETE_ENTRIES = delete(search_threads).where(
    tuple_(*_entries["user_key", "thread_key", "revision"]).in_(
        bindparam("entries", expanding=True)
    )
)
_INSERT_ENTRIES = insert(search_threads)
_DROP_TERMS = delete(search_runs).where(
    of_thread(search_runs), search_runs.c.number >= bindparam("number")
)
_PUT_TERMS = upsert(search_runs, lambda new: {"terms": new.terms})
