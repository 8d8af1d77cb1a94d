"""The statement that finds a user's threads by terms."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, ColumnElement, Integer, and_, bindparam, func, select

from threadkeep.store.database import Database
from threadkeep.store.paging import Position, descending, position_values
from threadkeep.store.queries import ListedThread, listed
from threadkeep.store.search_index import pack
from threadkeep.store.tables import search_runs, search_threads, threads


class Candidate(NamedTuple):
    """A thread that passed the sieve."""

    listed: ListedThread
    # For each word, the newest run that has all of its terms, if any has.
    numbers: Sequence[int | None]


async def candidates(
    database: Database,
    user_key: bytes,
    words: Sequence[Sequence[int]],
    probes: Sequence[tuple[int, int]],
    needle: bytes,
    most: int,
    before: Position | None,
) -> list[Candidate]:
    """Newest first. Only those whose record has the `needle` in it."""
    values: dict[str, Any] = {"user": user_key, "needle": needle, "most": most}
    for at, (place, mask) in enumerate(probes):
        values |= {f"place{at}": place, f"mask{at}": mask}
    for at, terms in enumerate(words):
        values |= {f"term{at}_{each}": pack([term]) for each, term in enumerate(terms)}
    statement = _search(database.kind, tuple(map(len, words)), len(probes))
    rows = await database.execute(statement, values | position_values(before or (2**62, b"")))
    return [Candidate(listed(*row[:4]), row[4:]) for row in rows]


@lru_cache(64)
def _search(kind: str, words: tuple[int, ...], probes: int) -> ClauseElement:
    entries = search_threads.c
    value_of = func.ascii if kind == "mysql" else func.unicode

    def has_bit(at: int) -> ColumnElement[bool]:
        place = bindparam(f"place{at}", type_=Integer).op("%")(func.length(entries.sieve)) + 1
        return value_of(func.substr(entries.sieve, place, 1)).op("&")(bindparam(f"mask{at}")) > 0

    def newest_run(at: int, terms: int) -> ColumnElement[int]:
        runs = search_runs.c
        return (
            select(runs.number)
            .where(runs.user_key == entries.user_key, runs.thread_key == entries.thread_key)
            .where(*(func.instr(runs.terms, bindparam(f"term{at}_{n}")) > 0 for n in range(terms)))
            .order_by(runs.number.desc())
            .limit(1)
            .scalar_subquery()
        )

    same = and_(threads.c.user_key == entries.user_key, threads.c.thread_key == entries.thread_key)
    found = (
        select(threads.c.thread_id, threads.c.record, entries.active_at, entries.thread_key)
        .add_columns(*(newest_run(at, terms) for at, terms in enumerate(words)))
        .join_from(search_threads, threads, same)
        .where(entries.user_key == bindparam("user"), entries.active_at > 0)
        .where(*map(has_bit, range(probes)), func.instr(threads.c.record, bindparam("needle")) > 0)
        .with_hint(search_threads, "FORCE INDEX (PRIMARY)", "mysql")
        .prefix_with("STRAIGHT_JOIN", dialect="mysql")
    )
    return descending(found, [entries.active_at, entries.thread_key], is_first=False)
