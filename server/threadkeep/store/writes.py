"""The statements of one transaction: one for each table, however many threads share it."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import (
    ClauseElement,
    Table,
    and_,
    bindparam,
    case,
    delete,
    func,
    insert,
    or_,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects import mysql, sqlite

from threadkeep.clock import DAY
from threadkeep.model.facts import RunEnded, ThreadDeleted
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.model.usage import Usage
from threadkeep.store import formats, tables, thread_record
from threadkeep.store.link import Link
from threadkeep.store.queries import bind, bind_all, of_thread, of_threads
from threadkeep.store.records import Change, LogRow
from threadkeep.store.sql import Query, Rows
from threadkeep.store.tables import deletions, edits, items, logs, runs, threads

# A statement is compiled for each count up to this, and that holds up the loop.
_RUNS_A_DELETION = 16
_USAGE_SLOT = random.randrange(16)


@dataclass(eq=False, slots=True)
class Append:
    """More events of a live run."""

    key: ThreadKey
    number: int
    handovers: int
    rows: Sequence[LogRow]


async def write(
    link: Link, kind: str, changes: Sequence[Change], appends: Sequence[Append]
) -> list[Append]:
    """Commit all that, except the appends to runs that have ended or moved, which it returns.

    It is refused as a conflict if a thread is not at the version that its change follows, and as
    `Locked`, without waiting, if another transaction holds a thread's row.
    """
    # Rows are locked in key order, since no deadlock is detected across shards.
    versions = [_thread_row(change) for change in sorted(changes, key=lambda c: c.key.digests)]
    queries = [Query(_REPLACE_THREADS[kind], versions)] if changes else []
    if kind == "mysql" and (existing := [c.key for c in changes if c.thread.version > 1]):
        queries.insert(0, Query(_LOCK_TO_CHANGE, bind_all(existing)))  # An upsert has no NOWAIT.
    accepted, fenced = appends, []
    if appends:
        # The lock holds off any ending until these events are in, so none can come after one.
        lock = Query(_LOCK_LIVE, bind_all(each.key for each in appends))
        live, queries = set(await link.run([*queries, lock])), []
        if fenced := [a for a in appends if (a.key.thread_key, a.number, a.handovers) not in live]:
            accepted = [each for each in appends if each not in fenced]

    queries += _deletions(changes)
    insertions: dict[ClauseElement, Rows] = {
        _INSERT_ITEMS: [
            (*c.key.digests, *item)
            for c in changes
            for item in (*c.new_items.items(), *c.for_successor.items())
        ],
        _INSERT_EDITS: [
            (*c.key.digests, c.thread.tree.first, *e) for c in changes for e in c.edits.items()
        ],
        _INSERT_DELETIONS: [
            (*c.key.digests, c.thread.version)
            for c in changes
            if c.erases and not c.thread.unerased
        ],
        _INSERT_RUNS: [c.key.digests + run for c in changes for run in c.runs],
        _INSERT_LOGS[kind]: [c.key.digests + row for c in changes for row in c.logs]
        + [each.key.digests + row for each in accepted for row in each.rows],
        _INSERT_VOTES: [_vote_row(c.key, vote) for c in changes for vote in c.votes if vote.rating],
        _INSERT_DELIVERIES: [tuple(each) for c in changes for each in c.deliveries],
        _INSERT_BACKLOG: [
            (*c.key.digests, c.thread.version, bytes.fromhex(c.indexer), c.thread.updated_at)
            for c in changes
            if c.indexer
        ],
        # Last, as other threads share these rows, and so they are locked only during the commit.
        ADD_USAGE[kind]: _usage_rows(changes),
    }
    queries += [Query(statement, rows) for statement, rows in insertions.items() if rows]
    await link.run(queries, commit=True)
    return fenced


def _thread_row(change: Change) -> tuple[Any, ...]:
    key, thread = change.key, change.thread
    # While it has an owner, whoever takes over from that needs the names.
    names = key[:3] if thread.exists or thread.owner else ("", "", "")
    return (
        *(*key.digests, *map(str.encode, names)),
        *(thread.version, thread.updated_at or None, thread.tip, thread.live),
        *(thread.owner and bytes.fromhex(thread.owner), thread.stopping),
        *(thread_record.dump(thread), change.state, change.added_bytes()),
        *(thread.handovers, thread.changed_at),
    )


def _vote_row(key: ThreadKey, vote: Vote) -> tuple[Any, ...]:
    keys, names = (*key.digests, digest(vote.message_id)), map(str.encode, key[:2])
    return (*keys, *names, vote.rating, vote.time, formats.dump(vote))


def _usage_rows(changes: Sequence[Change]) -> Rows:
    """An ending is committed only once, so this counts each run once."""
    totals: dict[tuple[Any, ...], Usage] = {}
    for change in changes:
        for fact in change.facts:
            if isinstance(fact, RunEnded):
                names = map(str.encode, change.key[:2])
                row = (change.key.user_key, fact.ended_at // DAY, _USAGE_SLOT, *names)
                totals[row] = totals[row].plus(fact.usage) if row in totals else fact.usage
    return sorted((*row, *usage) for row, usage in totals.items())


def _deletions(changes: Sequence[Change]) -> Iterator[Query]:
    compacted = [change for change in changes if change.compacts]
    for start in range(0, len(compacted), _RUNS_A_DELETION):
        some = compacted[start : start + _RUNS_A_DELETION]
        values: dict[str, Any] = {}
        for index, change in enumerate(some):
            values |= bind(change.key, str(index), number=change.compacts)
        yield Query(_delete_flushes(len(some)), values)
    for change in changes:
        if change.truncates:
            number, position = change.truncates
            yield Query(_TRUNCATE_LOG, bind(change.key, number=number, position=position))
        if change.erases:
            first, last = change.erases
            yield from (Query(each, bind(change.key, first=first, last=last)) for each in _ERASE)
        if any(isinstance(fact, ThreadDeleted) for fact in change.facts):
            yield from (Query(each, bind(change.key)) for each in _CLEAR)
    if votes := [(*c.key.digests, digest(vote.message_id)) for c in changes for vote in c.votes]:
        yield Query(_DELETE_VOTES, {"votes": votes})
    if old := [(*change.key.digests, number) for change in changes for number in change.old_items]:
        yield Query(_DELETE_ITEMS, {"items": old})


def upsert(table: Table, updates: Callable[[Any], dict[str, Any]]) -> dict[str, ClauseElement]:
    """An insert, by kind of database, that updates a row which is there from the new one."""
    in_mysql, in_sqlite = mysql.insert(table), sqlite.insert(table)
    return {
        "mysql": in_mysql.on_duplicate_key_update(updates(in_mysql.inserted)),
        "sqlite": in_sqlite.on_conflict_do_update(
            index_elements=table.primary_key, set_=updates(in_sqlite.excluded)
        ),
    }


def insert_if_absent(table: Table) -> dict[str, ClauseElement]:
    last = list(table.c)[-1]
    return upsert(table, lambda _: {last.name: last})


def _next_version(new: Any) -> dict[str, Any]:
    names = ("app", "user_id", "thread_id")
    plain = (*names, "updated_at", "tip", "live", "owner", "stopping", "record", "handovers")
    return {name: new[name] for name in (*plain, "changed_at")} | {
        "state": func.coalesce(new.state, threads.c.state),
        "stored_bytes": case(
            (new.updated_at.is_(None), text("0")), else_=threads.c.stored_bytes + new.stored_bytes
        ),
        # NULL, which the column refuses, unless this is the very next version.
        "version": case((threads.c.version + text("1") == new.version, new.version)),
    }


_REPLACE_THREADS = upsert(threads, _next_version)
# In a small table, MySQL may choose to scan, and would run into the locks of other threads.
_BY_KEY = select().where(of_threads(threads)).with_hint(threads, "FORCE INDEX (PRIMARY)", "mysql")
_LOCK_LIVE = _BY_KEY.add_columns(*threads.c["thread_key", "live", "handovers"]).with_for_update(
    read=True, nowait=True
)
_LOCK_TO_CHANGE = _BY_KEY.add_columns(func.count()).with_for_update(nowait=True)
_INSERT_RUNS, _INSERT_ITEMS, _INSERT_EDITS = insert(runs), insert(items), insert(edits)
_INSERT_DELETIONS, _INSERT_BACKLOG = insert(deletions), insert(tables.search_backlog)
_votes, _deliveries, _usage = tables.feedback_votes, tables.webhook_deliveries, tables.usage_totals
_INSERT_VOTES, _INSERT_DELIVERIES = insert(_votes), insert(_deliveries)
_DELETE_VOTES = delete(_votes).where(
    tuple_(*_votes.primary_key).in_(bindparam("votes", expanding=True))
)
_CLEAR = [
    delete(_votes).where(of_thread(_votes)),
    delete(_deliveries).where(of_thread(_deliveries), ~_deliveries.c.outlasts_thread),
]
ADD_USAGE = upsert(_usage, lambda new: {name: _usage.c[name] + new[name] for name in Usage._fields})
# A row that is there already was written by an attempt whose reply was lost.
_INSERT_LOGS = insert_if_absent(logs)
_DELETE_ITEMS = delete(items).where(
    tuple_(*items.primary_key).in_(bindparam("items", expanding=True))
)
_TRUNCATE_LOG = delete(logs).where(
    of_thread(logs), logs.c.number == bindparam("number"), logs.c.position >= bindparam("position")
)
_ERASE = [
    delete(table).where(
        of_thread(table), table.c.number.between(bindparam("first"), bindparam("last"))
    )
    for table in (runs, logs)
]


@cache
def _delete_flushes(count: int) -> ClauseElement:
    each_run = (
        and_(of_thread(logs, str(index)), logs.c.number == bindparam(f"number{index}"))
        for index in range(count)
    )
    return delete(logs).where(or_(*each_run), logs.c.position > 0)
