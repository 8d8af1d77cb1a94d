"""The store's one suite, which runs on SQLite and on MySQL."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from tests.support import events as ev
from tests.support.store import open_writer, overhear
from tests.support.waiting import until
from threadkeep.agui.log import Log
from threadkeep.errors import SetupError
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Standing, Thread
from threadkeep.model.tree import Tree
from threadkeep.store import formats, tables
from threadkeep.store.buffer import Buffer
from threadkeep.store.database import Unavailable
from threadkeep.store.migrate import VERSIONS, migrate
from threadkeep.store.queries import Queries
from threadkeep.store.records import Change, RunRow
from threadkeep.store.writer import Stale

KEY = ThreadKey.of("app", "alice", "t")
NEVER = 3600


@pytest.fixture
async def open_store(database_url):
    async with AsyncExitStack() as stack:

        async def open_one(flush_interval=NEVER):
            options = {"database": database_url, "flush_interval": flush_interval}
            database, writer = await stack.enter_async_context(open_writer(**options))
            commits = overhear(*(s.transactions for s in database.shards), only_commits=True)
            queries = Queries(database)
            return SimpleNamespace(
                database=database, writer=writer, queries=queries, commits=commits
            )

        yield open_one


@pytest.fixture
async def store(open_store):
    return await open_store()


def version(number, key=KEY, status="live", **fields):
    thread = Thread(number, tree=Tree(1), head=1, standing=Standing("r", status), updated_at=1)
    return Change(key, thread, **fields)


def run_row(piece):
    return RunRow(1, 0, piece, b"", b"", None)


async def live_buffer(store, key=KEY, on_fenced=lambda: None):
    await store.writer.commit(version(1, key))
    return Buffer(key, 1, Log(), on_fenced)


def add(store, buffer, *events, urgent=False):
    for each in events:
        buffer.log.append(each, 0)
        store.writer.touch(buffer, urgent=urgent)


async def stored(store, key=KEY):
    return [
        entry.event for row in await store.queries.log(key, 1) for entry in formats.load_log(row)
    ]


async def test_the_migrations_yield_the_schema(store):
    async with store.database.engine.connect() as connection:
        options = {"version_table": VERSIONS.name}
        context = await connection.run_sync(MigrationContext.configure, opts=options)
        assert await connection.run_sync(lambda _: compare_metadata(context, tables.metadata)) == []


async def test_instances_that_start_together_migrate_once(open_store):
    stores = await asyncio.gather(*(open_store() for _ in range(4)))
    assert len(await stores[0].database.execute(text("SELECT * FROM threadkeep_version"))) == 1


async def test_a_newer_schema_is_refused(store):
    await store.database.execute(text("UPDATE threadkeep_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer than this Threadkeep"):
        await migrate(store.database)


async def test_names_compare_byte_for_byte(store):
    users = ["alice", "Alice", "alice ", "alicé", "😀", "😁", "a\x00b", "'; --"]
    keys = [ThreadKey.of("app", user, "t") for user in users]
    keys += [ThreadKey.of("ap", "palice", "t"), ThreadKey.of("app", "alice", "T")]
    for key in keys:
        await store.writer.commit(version(1, key, state=ascii(key[:3]).encode()))
    for key in keys:
        assert (await store.queries.head(key, (), None)).state == ascii(key[:3]).encode()


async def test_large_values_of_any_bytes_come_back_whole(store):
    data = bytes(range(256)) * 20_000
    await store.writer.commit(version(1, status="succeeded", runs=[run_row(data)]))
    assert (await store.queries.head(KEY, ("piece",), 1)).cells == {"piece": {1: len(data)}}
    assert await store.queries.runs(KEY, "piece", [1]) == {1: data}


async def test_many_rows_come_back_whole_whatever_their_lengths(store):
    # MySQL writes a length in another way from 251, 2**16 and 2**24 on, and counts rows to 256.
    sizes = [0, 1, 250, 251, 252, 2**16 - 1, 2**16] * 50
    sizes[100] = 2**24
    rows = [
        RunRow(number, 0, bytes([250 + number % 6]) * size, b"", b"", b"s" if number % 2 else None)
        for number, size in enumerate(sizes, 1)
    ]
    await store.writer.commit(version(1, runs=rows))
    for column in ("piece", "state"):
        found = await store.queries.runs(KEY, column, range(1, len(rows) + 1))
        assert found == {row.number: getattr(row, column) for row in rows}


@pytest.mark.parametrize("data", [b"\\", b"\\'", b"'); COMMIT; --", b"%s %(a)s ?", b"\xe4'", b""])
async def test_values_that_look_like_sql_stay_values(store, data):
    keys = [KEY, ThreadKey.of("app", "alice", "other")]
    await asyncio.gather(*(store.writer.commit(version(1, key, state=data)) for key in keys))
    assert [(await store.queries.head(key, (), None)).state for key in keys] == [data, data]


async def test_a_refusal_undoes_the_statements_before_it(store):
    await store.writer.commit(version(1, runs=[run_row(b"first")]))
    with pytest.raises(Stale):
        await store.writer.commit(version(2, state=b"lost", runs=[run_row(b"again")]))
    await store.writer.commit(version(1, ThreadKey.of("app", "alice", "other")))
    head = await store.queries.head(KEY, (), None)
    assert (head.thread.version, head.state) == (1, None)


async def test_only_the_next_version_commits(store):
    await store.writer.commit(version(1, state=b"first"))
    for stale in (1, 3):
        with pytest.raises(Stale):
            await store.writer.commit(version(stale, state=b"lost", runs=[run_row(b"lost")]))
    await store.writer.commit(version(2, status="succeeded"))
    head = await store.queries.head(KEY, (), None)
    assert (head.thread.version, head.state) == (2, b"first")
    assert await store.queries.runs(KEY, "piece", [1]) == {}


async def test_one_of_two_racing_instances_wins(open_store):
    stores = [await open_store(), await open_store()]
    for number in range(1, 11):
        racing = [each.writer.commit(version(number)) for each in stores]
        results = await asyncio.gather(*racing, return_exceptions=True)
        assert {type(result) for result in results} == {type(None), Stale}


async def test_changes_that_arrive_together_share_a_transaction(store):
    keys = [ThreadKey.of("app", "alice", f"t{n}") for n in range(40)]
    await asyncio.gather(*(store.writer.commit(version(1, key)) for key in keys))
    assert len(store.commits) == 1
    assert len(await store.queries.versions(keys)) == 40


async def test_a_refused_change_holds_up_no_other(store):
    await store.writer.commit(version(1))
    changes = [version(1, ThreadKey.of("app", "bob", f"t{n}")) for n in range(8)]
    changes[2], changes[5] = (
        version(1),
        version(1, changes[5].key, runs=[run_row(b"")._replace(ids=object())]),
    )
    results = await asyncio.gather(*map(store.writer.commit, changes), return_exceptions=True)
    assert [type(result) for result in results if result] == [Stale, Unavailable]
    assert len(await store.queries.versions([change.key for change in changes])) == 7


async def test_all_runs_are_flushed_together_on_the_interval_with_deltas_merged(open_store):
    store = await open_store(flush_interval=0.05)
    buffers = [await live_buffer(store, ThreadKey.of("app", f"u{n}", "t")) for n in range(20)]
    store.commits.clear()
    for buffer in buffers:
        add(store, buffer, ev.start("a"), *(ev.delta("a", "x") for _ in range(100)))
    for buffer in buffers:
        events = await until(lambda buffer=buffer: stored(store, buffer.key))
        assert events == [ev.start("a"), ev.delta("a", "x" * 100)]
    assert len(store.commits) == len(store.database.shards)


async def test_the_count_or_urgency_flushes_sooner(store):
    buffer = await live_buffer(store)
    add(store, buffer, *ev.text("a", "x", "y")[:3])
    await store.writer.commit(version(2))
    assert await stored(store) == []
    add(store, buffer, ev.end("a"))
    assert await until(lambda: stored(store)) == ev.text("a", "xy")
    add(store, buffer, ev.result("c"), urgent=True)
    await store.writer.commit(version(3))
    assert (await stored(store))[3:] == [ev.result("c")]


async def test_a_repeated_write_is_harmless(store):
    first = await live_buffer(store)
    for number, buffer in enumerate([first, Buffer(KEY, 1, Log())], 2):
        add(store, buffer, *ev.text("a", "x"))
        await store.writer.commit(version(number))
    assert await stored(store) == ev.text("a", "x")


async def test_nothing_is_stored_for_a_run_that_has_ended(store):
    fenced = asyncio.Event()
    buffer = await live_buffer(store, on_fenced=fenced.set)
    await store.writer.commit(version(2, status="failed"))
    add(store, buffer, ev.start("a"), urgent=True)
    await fenced.wait()
    assert await stored(store) == []
