"""Deleted means gone: from every table and file, while the servers run."""

import asyncio
import json
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from sqlalchemy import select

from tests.formats.write import FOLDER
from tests.integration.test_upgrades import restore
from tests.support import events as ev
from tests.support import webhooks
from tests.support.agent import echo, mid_text
from tests.support.attachments import photo, rows, showing
from tests.support.client import refused
from tests.support.files import change, declaring, edit, tree
from tests.support.programs import output
from tests.support.remains import files_with, tables_with
from tests.support.waiting import until
from threadkeep.cluster import copies
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.store import scrubbing, tables
from threadkeep.store.blobs import Blobs, BlobStore, hash_of
from threadkeep.store.database import Database
from threadkeep.store.deletions import Deletions
from threadkeep.store.records import LogRow
from threadkeep.store.spool import Spool

SECRET = "Xyzzy"
MARKER = SECRET.encode()


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr(copies, "ROUND_SECONDS", 0.05)


@pytest.fixture
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture
def sqlite_file(tmp_path):
    return tmp_path / "threadkeep.db"


@pytest.fixture
def remains(tmp_path):
    async def search(keep):
        # Another process reads the files: closing one here would drop SQLite's locks on it.
        program = (
            "import sys, pathlib; from tests.support.remains import files_with;"
            "print(*files_with(sys.argv[1].encode(), pathlib.Path(sys.argv[2])))"
        )
        files = await output(sys.executable, "-c", program, SECRET, str(tmp_path))
        return await tables_with(MARKER, keep.core.database) | set(files.split())

    return search


async def is_gone(remains, keep):
    found = None

    async def look():
        nonlocal found
        return not (found := await remains(keep))

    try:
        await until(look, 30)
    except TimeoutError:
        pytest.fail(f"it is still in {found}")


@pytest.mark.parametrize("how", ["deleted", "expired"])
async def test_nothing_is_left_on_any_instance(host, agent, workspace, tmp_path, remains, how):
    one, two = [await host(workspace=str(workspace), data_dir=tmp_path / n) for n in "12"]
    for keep in (one, two):
        keep.headers = {"X-Threadkeep-User": "Plugh"}
    name = f"thread-{SECRET}"
    body, fields = {"threadId": name}, {"thread_id": name}
    await one.say(*(f"{SECRET} {n}" for n in range(240)), state={SECRET: 1}, **body)
    await edit(one, agent, "U1", {"a": MARKER * 9000, "b": MARKER + b"1"}, **body)
    await edit(two, agent, "U2", {"b": MARKER + b"2"}, **body)
    await two.Rollback(message_id="U2", **fields)
    agent.plays(*ev.run(declaring({"path": SECRET, "content": SECRET})))
    await one.say("U3", forwardedProps={SECRET: 1}, **body)
    await mid_text(one, agent, SECRET, "U4", **body)
    await two.enqueue(SECRET, **fields)
    await two.UpdateThread(title=SECRET, metadata_json=json.dumps({SECRET: 1}), **fields)

    before = await remains(one)
    assert {"threads.thread_id", "items.request", "blobs.data"} <= before
    assert "threads.user_id" in await tables_with(b"Plugh", one.core.database)
    assert all(any(f"/{n}/instances/" in place for place in before) for n in "12")
    if how == "deleted":
        await two.DeleteThread(**fields)
    else:
        await two.cancel(body)
        await host(retention=0.2, data_dir=tmp_path / "3")
    await is_gone(remains, one)
    assert await tables_with(b"Plugh", one.core.database) == {"usage_totals.user_id"}
    assert tree(workspace / "default/Plugh")["b"] == MARKER + b"1"


async def test_an_erased_id_can_be_used_again(keep, monkeypatch):
    monkeypatch.setattr(copies, "NOTICE_SECONDS", 1)
    await keep.say("U1")
    await keep.DeleteThread()
    notices = Deletions(keep.core.database).notices
    await until(notices)
    await keep.say("U1", "U2")
    assert await keep.contents() == ["U2", "re: U2"]
    assert [thread.thread_id for thread in (await keep.ListThreads()).threads] == ["t"]

    async def are_dropped():
        return not await notices()

    await until(are_dropped)


async def test_a_run_in_another_thread_keeps_only_what_it_needs(host, agent, workspace, remains):
    keep, folder = await host(workspace=str(workspace)), workspace / "default/anonymous"
    change(folder, {"mine": b"before"})
    stream, call = await mid_text(keep, agent, threadId="long")
    await edit(keep, agent, "U1", {"a": MARKER + b"1"})
    await edit(keep, agent, "U2", {"a": MARKER + b"2"})
    await keep.DeleteThread()
    await is_gone(remains, keep)

    change(folder, {"a": None, "mine": b"after"})
    await call.finish(ev.end("a"))
    await stream.rest()
    await keep.Rollback(thread_id="long", message_id="U1", force=True)
    assert tree(folder) == {"mine": b"before"}


async def test_an_instance_that_missed_the_notice_drops_its_copies(
    host, agent, workspace, remains, monkeypatch
):
    async def hang(_):
        await is_back.wait()
        return []

    is_back = asyncio.Event()
    monkeypatch.setattr(Deletions, "notices", hang)
    keep = await host(workspace=str(workspace))
    await edit(keep, agent, "U1", {"a": MARKER})
    await keep.DeleteThread()
    assert any("shadows" in place for place in await remains(keep))
    monkeypatch.setattr(copies, "NOTICE_SECONDS", 0.01)
    is_back.set()
    await is_gone(remains, keep)


async def test_files_that_a_dead_run_never_recorded_go_too(keep, remains):
    async def contents():
        yield hash_of(MARKER), MARKER

    await keep.say("U1")
    key = ThreadKey.of("default", "anonymous", "t")
    await Blobs(BlobStore(keep.core.database), key, 1).put(contents())
    await keep.DeleteThread()
    await is_gone(remains, keep)


async def test_files_of_a_run_that_outlived_its_thread_go_too(host, agent, tmp_path):
    frozen, other = await host(), await host(data_dir=tmp_path / "2")
    stream, call = await mid_text(frozen, agent)
    key = ThreadKey.of("default", "anonymous", "t")
    async with frozen.core.threads.lock(key):  # Holds its ending back.
        await call.finish(ev.end("a"), declaring({"path": "a", "content": SECRET}))
        await other.core._takeover._take_over(frozen.core.threads.instance, died_here=False)
        await other.DeleteThread()
        await until(Deletions(other.core.database).notices)
    await stream.rest()
    assert not await tables_with(MARKER, other.core.database)


def test_a_spool_that_must_stay_keeps_nothing_else(tmp_path):
    stuck, other = (ThreadKey.of("app", "user", name) for name in ("stuck", "other"))
    with closing(Spool(tmp_path, "dead", 1000)) as spool:
        spool.add(stuck, [LogRow(1, 0, b"needed\n")])
        spool.add(other, [LogRow(1, 0, MARKER + b"\n")])
        change(spool.folder, {"shadows/copy/file": MARKER})
        spool.clear("dead", but=[(stuck.thread_key, 1)])
        assert not files_with(MARKER, tmp_path)
        assert list(spool.left_by("dead")) == [(stuck.thread_key, 1)]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_large_sqlite_file_is_cleared_once_a_reader_lets_go(
    keep, agent, sqlite_file, remains, monkeypatch
):
    monkeypatch.setattr(scrubbing, "REWRITTEN_BYTES", 0)
    await keep.say(ev.user("U1", SECRET * 10_000))
    with closing(sqlite3.connect(sqlite_file, isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM runs").fetchall()
        await keep.DeleteThread()
        await until(lambda: keep.metric('threadkeep_task_failures_total{task="scrubbing"}'))
        agent.script = echo
        assert ev.said(await keep.say("U", threadId="other")) == "re: U"
        assert await remains(keep)
    await is_gone(remains, keep)


def test_no_scrap_stays_of_rows_that_moved_between_pages(sqlite_file):
    chance, live, dead = random.Random(0), [], []
    with closing(sqlite3.connect(sqlite_file, isolation_level=None)) as connection:
        for pragma in ("journal_mode = WAL", "secure_delete = ON", "synchronous = OFF"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute(
            "CREATE TABLE runs (thread, number, piece, PRIMARY KEY (thread, number))"
        )
        for number in range(5000):
            if not live or chance.random() < 0.1:
                live.append(b"<%d>" % number)
            name = chance.choice(live[-30:])
            piece = name * chance.randint(1, chance.choice([10, 100, 600]))
            connection.execute("INSERT INTO runs VALUES (?, ?, ?)", (name, number, piece))
            if chance.random() < 0.07:
                dead.append(live.pop(chance.randrange(len(live))))
                connection.execute("DELETE FROM runs WHERE thread = ?", dead[-1:])
        scrubbing.scrub(sqlite_file)
        stored = b"".join(path.read_bytes() for path in sqlite_file.parent.iterdir())
    assert [name for name in dead if name in stored] == []


async def test_what_was_deleted_before_the_upgrade_goes_too(host, database_url, remains):
    key = ThreadKey.of("default", "anonymous", "deleted")

    def as_it_was_left(connection):
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA secure_delete = OFF")
        restore(connection, json.loads((FOLDER / "0002.json").read_text()))
        threads, blobs = tables.threads, tables.blobs
        named = threads.update().values(thread_id=MARKER, user_id=MARKER)
        connection.execute(named.where(threads.c.thread_key == key.thread_key))
        for part in (0, 1):
            row = (*key.digests, 1, bytes(32), part, MARKER * 50_000)
            connection.execute(blobs.insert().values(row))
        connection.execute(blobs.delete().where(blobs.c.part == 1))
        connection.commit()

    database = Database(database_url)
    async with database.engine.connect() as connection:
        await connection.run_sync(as_it_was_left)
    await database.close()

    keep = await host()
    await is_gone(remains, keep)
    names = [name for (name,) in await keep.core.database.execute(select(tables.threads.c.app))]
    assert names.count(b"") == 1
    assert await keep.read("a/b.txt", thread_id="files") == b"kept"


async def test_nothing_is_left_of_an_erased_user(host, agent, remains, workspace):
    user = f"{SECRET}@example.com"
    as_user = {"forwardedProps": {"userId": user}}
    given = {"workspace": str(workspace)} | webhooks.options("http://127.0.0.1:1/")
    keep, other = await host(**given), await host(**given)
    await edit(keep, agent, "bobs", {"kept": b"bob's"}, forwardedProps={"userId": "bob"})
    await edit(keep, agent, showing(SECRET, photo(1)), {".env": MARKER, "a": MARKER}, **as_user)
    await keep.SetFeedback(user_id=user, message_id=SECRET, rating=1, comment=SECRET)
    await keep.UpdateThread(user_id=user, private_metadata_json=json.dumps({"k": SECRET}))
    long = [{"message": ev.user(f"U{n}", SECRET)} for n in range(600)]
    await keep.AddMessages(user_id=user, thread_id="long", messages=long)
    await keep.say(SECRET, threadId="deleted", **as_user)
    await keep.DeleteThread(user_id=user, thread_id="deleted")
    await mid_text(other, agent, SECRET, threadId="live", **as_user)
    await keep.Enqueue(user_id=user, thread_id="live", text=SECRET)
    assert {"usage_totals.user_id", "webhook_deliveries.webhook"} <= await remains(keep)

    with refused("INVALID_ARGUMENT", naming="user_id"):
        await keep.EraseUser()
    erased = await keep.EraseUser(user_id=user)
    assert not await tables_with(MARKER, keep.core.database) | files_with(MARKER, workspace)
    key = digest("default", user)
    holding = {
        t.name for t in tables.metadata.sorted_tables for r in await rows(keep, t) if key in r
    }
    assert holding <= {"threads", "search_threads", "search_backlog", "deletions"}
    await is_gone(remains, keep)
    memories = sorted(each["threadId"] for each in agent.inputs[1:])
    assert (erased.thread_count, list(erased.agent_thread_ids)) == (3, memories)
    assert list((await other.EraseUser(user_id=user)).agent_thread_ids) == memories
    usage = (await keep.GetUsage(group_by=["USAGE_GROUP_USER"])).rows
    assert [(each.user_id, each.runs) for each in usage] == [("", 3), ("bob", 1)]
    assert await keep.files(user_id="bob") == {"kept": b"bob's"}
