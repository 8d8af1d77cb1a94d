"""Brings threads' entries up to date. It compares each with its thread, so it is safe to repeat."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from itertools import chain

from threadkeep.agui import transcript
from threadkeep.agui.transcript import Piece
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.model.thread import Thread
from threadkeep.search import sieve, words
from threadkeep.store import formats
from threadkeep.store.database import Overtaken
from threadkeep.store.queries import Queries
from threadkeep.store.search_index import (
    TITLE,
    Digests,
    Entry,
    Indexed,
    Replacement,
    SearchIndex,
    unpack,
)
from threadkeep.tasks import Stint
from threadkeep.threads.threads import Threads

# What one step takes on, so that a long thread holds up no other. The rest is for the next.
_RUNS_A_THREAD, _RUNS_A_STEP, _TERMS_A_STEP = 250, 1000, 500_000
# More different words than a run of any language has, though one of random letters may.
_TERMS_A_RUN = 250_000
_WORTH_A_THREAD = 2000
_STINT_SECONDS = 0.003


@dataclass
class _Work:
    key: ThreadKey
    thread: Thread
    entry: Entry
    drops_from: int | None = None
    # The runs of the branch that the entry lacks.
    missing: Sequence[int] = ()
    terms: dict[int, set[int]] = field(default_factory=dict)


class Indexer:
    def __init__(self, index: SearchIndex, threads: Threads, queries: Queries) -> None:
        self._index, self._threads, self._queries = index, threads, queries

    async def step(self, keys: Collection[Digests]) -> set[Digests]:
        """Work on some threads of one shard, and say which are not yet up to date."""
        while True:
            with suppress(Overtaken):
                return await self._try_step(keys)

    async def _try_step(self, keys: Collection[Digests]) -> set[Digests]:
        found = await self._index.read(keys)
        works = [work for each in found if (work := _plan(each))]
        await self._read_runs(works)
        stint = Stint(_STINT_SECONDS)
        outgrown = []
        for work in works:
            if work.thread.exists:
                work.entry = work.entry._replace(sieve=await _sieve(work.entry.sieve, work.terms))
                outgrown += [work] if sieve.is_outgrown(work.entry.sieve) else []
                await stint.pause_if_long()
        for group in _in_groups(outgrown):
            await self._make_sieves_anew(group)
        if works:
            await self._index.replace(
                [Replacement(w.key, w.entry, w.drops_from, w.terms) for w in works]
            )
        return {work.key.digests for work in works if work.entry.tip != work.thread.tip}

    async def _read_runs(self, works: list[_Work]) -> None:
        room, terms_room, stint = _RUNS_A_STEP, _TERMS_A_STEP, Stint(_STINT_SECONDS)
        for work in sorted(works, key=lambda work: len(work.missing)):
            work.missing = work.missing[: min(_RUNS_A_THREAD, room)]
            room -= len(work.missing)
        small = await self._queries.small_pieces([(w.key, n) for w in works for n in w.missing])
        for work in works:
            async with aclosing(pieces_of(self._threads, work.key, work.missing, small)) as pieces:
                async for number, piece in pieces:
                    if terms_room <= 0:
                        return
                    said = words.searched(transcript.messages_in([piece.body]))
                    work.terms[number] = await _terms((text for _, text in said), stint)
                    work.entry = work.entry._replace(tip=number)
                    terms_room -= len(work.terms[number])

    async def _make_sieves_anew(self, works: list[_Work]) -> None:
        stored = await self._index.terms([work.key.digests for work in works])
        for work in works:
            kept = {
                number: unpack(packed)
                for number, packed in stored[work.key.thread_key].items()
                if work.drops_from is None or number < work.drops_from
            }
            work.entry = work.entry._replace(sieve=await _sieve(b"", kept | work.terms))


async def pieces_of(
    threads: Threads, key: ThreadKey, numbers: Sequence[int], small: dict[tuple[bytes, int], bytes]
) -> AsyncGenerator[tuple[int, Piece]]:
    """From among the `small` ones that have been read, up to the first that has to be read now."""
    for at, number in enumerate(numbers):
        with suppress(formats.Damaged):
            yield number, formats.load_piece(small.get((key.thread_key, number)), number)
            continue
        reading = await threads.read(key)
        async for each in reading.walk([n for n in numbers[at:] if n in reading.thread.tree]):
            yield each
        return


def _plan(indexed: Indexed) -> _Work | None:
    """None if the entry is up to date."""
    key, thread, old = indexed
    empty = Entry(revision=old.revision + 1)
    if not thread.exists or thread.importing:
        is_empty = old.revision and not old.sieve
        return None if is_empty else _Work(key, Thread(), empty, drops_from=TITLE)
    epoch, title, branch = (
        digest(thread.epoch),
        digest(thread.title),
        thread.tree.branch(thread.tip),
    )
    if (old.epoch, old.title, old.tip) == (epoch, title, thread.tip):
        return None
    work = _Work(key, thread, old)
    if old.epoch != epoch or old.tip > thread.tree.size:
        old, work.drops_from = empty, TITLE if old.sieve else None
    shared = next((n for n in reversed(thread.tree.branch(old.tip)) if n in branch), 0)
    if shared != old.tip:
        work.drops_from = shared + 1
    if old.title != title:
        work.terms[TITLE] = words.terms_of(thread.title)
    work.missing = branch.between(shared + 1, thread.tip)
    work.entry = Entry(thread.updated_at, empty.revision, epoch, title, shared, old.sieve)
    return work


async def _terms(texts: Iterable[str], stint: Stint) -> set[int]:
    terms: set[int] = set()
    for _, stretch in chain.from_iterable(map(words.stretches, texts)):
        if len(terms) < _TERMS_A_RUN:
            terms |= words.terms_of(stretch)
            await stint.pause_if_long()
    return terms


async def _sieve(old: bytes, by_run: Mapping[int, Collection[int]]) -> bytes:
    def make() -> bytes:
        terms: set[int] = set()
        for each in by_run.values():
            terms.update(each)
        return sieve.with_terms(old, terms) if old else sieve.made_of(terms)

    is_large = sum(map(len, by_run.values())) > _WORTH_A_THREAD
    return await asyncio.to_thread(make) if is_large else make()


def _in_groups(works: list[_Work]) -> Iterator[list[_Work]]:
    """So that no statement reads the terms of many runs, unless one thread has so many."""
    group: list[_Work] = []
    runs = 0
    for work in works:
        if (runs := runs + work.thread.tree.size) > _RUNS_A_STEP and group:
            yield group
            group, runs = [], work.thread.tree.size
        group.append(work)
    if group:
        yield group
