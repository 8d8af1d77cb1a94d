"""One thread whose row is locked, or whose writes the database refuses, among sound ones."""

import asyncio
import json
from contextlib import closing, contextmanager
from functools import partial

import pytest
from sqlalchemy import make_url

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.caps import capped, neighbour
from tests.support.client import fails_with, refused, shows
from tests.support.waiting import until
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.v1.threads_pb2 import RUN_STATUS_LIVE

# Picks the rows of the thread "t".
OF_T = "user_key = X'{}' AND thread_key = X'{}'".format(
    *(each.hex() for each in ThreadKey.of("default", "anonymous", "t").digests)
)


@pytest.fixture
def sql(mysql, database_url):
    return partial(mysql.query, database=make_url(database_url).database)


@pytest.fixture
def locking(mysql, database_url):
    @contextmanager
    def locking(table):
        with closing(mysql.connect(make_url(database_url).database)) as connection:
            # Otherwise it would also lock the gaps that other threads' rows go in.
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.begin()
            assert connection.cursor().execute(f"SELECT 1 FROM {table} WHERE {OF_T} FOR UPDATE")
            yield

    return locking


def refuse(sql, table, condition="TRUE"):
    signal = f"IF {condition} THEN SIGNAL SQLSTATE '45000'; END IF"
    sql(f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} FOR EACH ROW {signal}")


async def others_talk(keep, turn):
    async def talk(user):
        body = {"forwardedProps": {"userId": f"user {user}"}}
        assert ev.said(await keep.say(f"U{turn}", **body)) == f"re: U{turn}"

    await asyncio.gather(*map(talk, range(10)))


async def test_a_locked_row_delays_only_its_own_thread(spawn, agent, locking):
    """It stays locked until a command on it gives up, as others behind it would have."""
    keep = await spawn()
    stream, call = await mid_text(keep, agent)
    async with capped(keep), neighbour(keep, agent):
        with locking("threads"):
            renaming, turns = asyncio.ensure_future(keep.UpdateThread(title="x")), 0
            while not renaming.done():
                await call.send(ev.delta("a", "."))
                await others_talk(keep, turns := turns + 1)
                await stream.until_said("partial" + "." * turns)
                assert await keep.is_ready()
                await asyncio.wait([renaming], timeout=0.5)
            with refused("STORAGE_UNAVAILABLE"):
                await renaming
            assert turns > 1
            await call.finish(ev.end("a"))
            await others_talk(keep, "last")
        assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
    assert await keep.contents() == ["U1", "partial" + "." * turns]


async def test_a_lock_on_a_threads_other_rows_delays_only_it(keep, agent, locking):
    stream, call = await mid_text(keep, agent)
    await until(lambda: keep.metric("threadkeep_flush_lag_seconds_count"))
    with locking("logs"):
        await call.finish(ev.end("a"))
        await until(lambda: keep.core.writer._troubled)
        await others_talk(keep, 1)
        assert (await keep.thread()).status == RUN_STATUS_LIVE
    assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"


async def test_a_locked_row_holds_up_no_takeover_and_no_start(spawn, agent, locking):
    first = await spawn()
    for name in ("t", "other"):
        await mid_text(first, agent, threadId=name)
    await first.kill()
    with locking("threads"):
        second = await spawn()
        assert ev.said(await second.say("U2", threadId="other")) == "re: U2"
    await fails_with(second, "INSTANCE_LOST")


@pytest.mark.parametrize("ended_by", ["owner", "successor"])
async def test_an_ending_that_is_always_refused_fails_the_run_with_its_text_kept(
    spawn, agent, sql, ended_by
):
    keep = await spawn()
    refuse(sql, "runs", "NEW.piece LIKE '%poison%'")
    stream, call = await mid_text(keep, agent, "poison")
    await keep.enqueue("Q1")
    if ended_by == "owner":
        await call.finish(ev.delta("a", "ed"), ev.end("a"))
        assert (await stream.rest())[-1]["code"] == "STORAGE_UNAVAILABLE"
    else:
        await call.send(ev.delta("a", "ed"))
        await until(lambda: sql("""SELECT 1 FROM logs WHERE events LIKE '%ed"}%'"""))
        await keep.kill()
        keep = await spawn()
    await fails_with(keep, "STORAGE_UNAVAILABLE")
    assert await keep.is_ready()
    await keep.SendNow(item_id="Q1")
    await shows(keep, "U1", "poisoned", "Q1", "re: Q1")
    assert ev.contents(agent.shown) == ["U1", "poisoned", "Q1"]
    await keep.DeleteThread()


async def test_a_run_ends_even_if_none_of_its_last_events_are_taken(keep, agent, sql):
    stream, call = await mid_text(keep, agent)
    await until(lambda: keep.metric("threadkeep_flush_lag_seconds_count"))
    refuse(sql, "logs", "LENGTH(NEW.events) > 1000")
    await call.finish(ev.delta("a", str(7**3000)), ev.end("a"))
    assert (await stream.rest())[-1]["code"] == "STORAGE_UNAVAILABLE"
    await keep.say("U2")
    assert await keep.contents() == ["U1", "partial", "U2", "re: U2"]


async def test_a_queued_message_that_cannot_be_started_holds_the_queue(keep, agent, sql):
    _, call = await mid_text(keep, agent)
    await keep.enqueue("Q1")
    refuse(sql, "logs", "NEW.number = 2")
    await call.finish(ev.end("a"))
    await until(lambda: not sql("SELECT 1 FROM threads WHERE owner IS NOT NULL"))
    assert await keep.queue() == ["Q1"]


@pytest.mark.parametrize("table", ["threads", "runs", "logs"])
async def test_while_all_writes_are_refused_health_says_so_and_endings_wait(
    keep, agent, sql, table
):
    stream, call = await mid_text(keep, agent)
    refuse(sql, table)
    await call.finish(ev.end("a"))
    await until(lambda: keep.metric("threadkeep_spool_bytes"))
    for attempt in range(4):  # More than it takes to give up on one write.
        with refused("STORAGE_UNAVAILABLE", 503):
            await keep.say(ev.user("U"), ev.assistant("A", "x"), f"U{attempt}", threadId="other")
        assert not await keep.is_ready()
    sql(f"DROP TRIGGER no_{table}")
    await until(keep.is_ready)
    assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"


def long_ids(prefix, count):
    return [f"{prefix}{number:0400}" for number in range(count)]


async def test_a_queue_takes_no_more_ids_than_its_record_can_hold(spawn, agent):
    keep = await spawn()
    stream, call = await mid_text(keep, agent)
    async with capped(keep), neighbour(keep, agent):
        await call.send(ev.event("STATE_SNAPSHOT", snapshot={"s": "x" * 8_000_000}))
        for prefix, count in [("a", 60_000), ("b", 60_000), ("c", 1500), ("d", 1500)]:
            messages = [
                {"id": id, "role": "user", "content": "x"} for id in long_ids(prefix, count)
            ]
            if prefix == "c":
                (await keep.start(*messages, if_busy="enqueue")).drop()
                continue
            with refused("LIMIT_EXCEEDED", 413, "message ids" if prefix == "d" else ""):
                await keep.start(*messages, if_busy="enqueue")
        await keep.cancel()
        assert (await stream.rest())[-1]["outcome"] == {"type": "cancelled"}
        await keep.DeleteThread()


async def test_a_record_that_the_first_release_let_grow_is_taken_over(spawn, agent, sql):
    first = await spawn()
    _, call = await mid_text(first, agent)
    await call.send(ev.event("STATE_SNAPSHOT", snapshot={"s": "x" * 8_000_000}))
    for text in ("Q1", "Q2"):
        await first.enqueue(text)
    await until(lambda: sql("SELECT 1 FROM logs WHERE position > 0"))
    await first.kill()
    record = json.loads(sql("SELECT record FROM threads")[0][0])
    for item in record["queue"]["items"]:
        item[2][:0] = long_ids(item[0], 60_000)
    sql(f"UPDATE threads SET record = '{json.dumps(record, separators=(',', ':'))}'")

    second = await spawn()
    async with capped(second):
        await until(lambda: sql("SELECT 1 FROM threads WHERE live IS NULL"))
        assert sql("SELECT LENGTH(record) FROM threads")[0][0] < MIB
        await second.SendNow(item_id="Q1")
        await shows(second, "U1", "partial", "Q1", "re: Q1", "Q2", "re: Q2")
        await second.DeleteThread()
