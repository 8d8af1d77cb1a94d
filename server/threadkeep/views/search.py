"""Finds a user's threads by words. The index may lag, so each find is held against its thread."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from threadkeep.agui import transcript
from threadkeep.auth.caller import Caller
from threadkeep.errors import invalid
from threadkeep.model.keys import ThreadKey
from threadkeep.search import sieve
from threadkeep.search.indexer import pieces_of
from threadkeep.search.snippets import Match, best_match
from threadkeep.search.words import Word, searched, words_of
from threadkeep.store.database import Database
from threadkeep.store.paging import position_in, token_for
from threadkeep.store.queries import ListedThread, Queries
from threadkeep.store.search_index import TITLE
from threadkeep.store.search_reads import Candidate, candidates
from threadkeep.threads.threads import Threads, Unfinished
from threadkeep.views.selection import Selection
from threadkeep.views.thread_pages import fill_page

# A few terms pass as few threads as all of them would.
_SIEVED_TERMS = 6


class Found(NamedTuple):
    listed: ListedThread
    match: Match


class Search:
    def __init__(
        self, threads: Threads, queries: Queries, database: Database, *, is_on: bool
    ) -> None:
        self._threads, self._queries, self._database = threads, queries, database
        self._is_on = is_on

    async def page(
        self, caller: Caller, query: str, selection: Selection, size: int, token: str
    ) -> tuple[list[Found], str]:
        if not self._is_on:
            raise invalid("query", "the server runs with --no-search")
        before = position_in(token, int, bytes)
        if not (words := words_of(query)):
            return [], ""
        rarest_first = sorted(words, key=lambda word: -len(word.text))
        sieved = [term for word in rarest_first for term in word.terms][:_SIEVED_TERMS]
        read = partial(
            candidates,
            self._database,
            caller.user_key,
            [word.terms for word in words],
            [probe for term in sieved for probe in sieve.probes(term)],
            selection.needle,
        )
        sift = partial(self._sift, caller, words, selection)
        page, last = await fill_page(
            read, sift, lambda c: (c.listed, c.listed.position), size, before
        )
        return page, token_for(last)

    async def _sift(
        self, caller: Caller, words: list[Word], selection: Selection, rows: Sequence[Candidate]
    ) -> list[Found | None]:
        wanted = {
            at: (ThreadKey.of(caller.app, caller.user_id, row.listed.thread_id), number)
            for at, row in enumerate(rows)
            if selection.has(row.listed.thread)
            and (number := await _best_run(row, words)) is not None
        }
        small = await self._queries.small_pieces([each for each in wanted.values() if each[1]])
        found: list[Found | None] = [None] * len(rows)
        for at, (key, number) in wanted.items():
            listed = rows[at].listed
            assert listed.thread
            texts = await self._texts(key, number, small) if number else [("", listed.thread.title)]
            if match := await best_match(texts, words):
                found[at] = Found(listed, match)
        return found

    async def _texts(
        self, key: ThreadKey, number: int, small: dict[tuple[bytes, int], bytes]
    ) -> list[tuple[str, str]]:
        with suppress(Unfinished):
            async with aclosing(pieces_of(self._threads, key, [number], small)) as pieces:
                async for _, piece in pieces:
                    return list(searched(transcript.messages_in([piece.body])))
        return []


async def _best_run(candidate: Candidate, words: list[Word]) -> int | None:
    """The newest run with the most of the words, or else the title. None if a word is lacking."""
    thread = candidate.listed.thread
    if thread is None or not thread.exists:
        return None
    branch = thread.tree.branch(thread.head)
    for word, number in zip(words, candidate.numbers, strict=True):
        if number not in (None, TITLE):
            if number not in branch:
                return None
        elif number is None or not await best_match([("", thread.title)], [word]):
            return None
    counts = Counter(filter(None, candidate.numbers))
    return max(counts, key=lambda number: (counts[number], number), default=TITLE)
