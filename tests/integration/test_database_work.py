"""What runs and history cost MySQL, by its own counters."""

import asyncio

import pytest

from tests.support import events as ev
from tests.support.store import overhear
from tests.support.waiting import until
from threadkeep.store.mysql import statements


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


def conversation(turns, size=lambda turn: 100):
    pairs = [(ev.user(f"U{n}"), ev.assistant(f"A{n}", "x" * size(n))) for n in range(turns)]
    return [message for pair in pairs for message in pair][:-1]


async def test_200_live_runs_cost_at_most_16_statements_each(spawn, agent, mysql):
    keep = await spawn()
    agent.by_hand()
    loop = asyncio.get_running_loop()

    async def pace(call):
        began = loop.time()
        await call.send(ev.STARTED, ev.start("a"))
        for token in range(500):
            await asyncio.sleep(began + token / 50 - loop.time())
            await call.send(ev.delta("a", "x"))
        await call.finish(ev.end("a"))

    async def one_run(number):
        await asyncio.sleep(number / 100)
        stream = await keep.start("U", threadId=f"t{number}")
        _, events = await asyncio.gather(pace(await agent.next_call()), stream.rest())
        assert (ev.said(events), events[-1]["type"]) == ("x" * 500, "RUN_FINISHED")

    before = mysql.questions()
    await asyncio.gather(*map(one_run, range(200)))
    assert (mysql.questions() - before) / 200 <= 16


@pytest.mark.parametrize("options", [{}, {"lifecycle": True, "metadata": True}])
async def test_history_of_1000_messages_takes_at_most_3_statements(host, mysql, options):
    first = await host()
    await first.say(*conversation(500))
    await first.stop()
    keep = await host()
    await keep.messages({"threadId": "opens a connection"})
    counts, idle = [], []
    for _ in range(3):  # The least of three, since a heartbeat may fall into one.
        start, before = mysql.questions(), mysql.questions()
        assert len(await keep.messages(**options)) >= 1000
        counts.append(mysql.questions() - before)
        idle.append(before - start)
    assert 1 <= min(counts) - min(idle) <= 3


async def test_the_newest_page_is_read_in_index_order(keep, mysql, database_url):
    messages = conversation(1250, lambda turn: 1_000_000 if turn % 50 == 47 else 100)
    await keep.say(*messages)
    database = keep.core.database
    calls = overhear(*database._links)
    page = await keep.messages(limit=20)
    assert page[:-1] == messages[-19:]
    await keep.ListThreads()
    assert len((await keep.ListMessages(page_size=20)).messages) == 20

    with (
        mysql.connect(database_url.rpartition("/")[2]) as connection,
        connection.cursor() as cursor,
    ):
        dialect = database.engine.dialect
        sent = [sql for [query] in calls for sql in statements(query, dialect, cursor, 2**24)]
        ordered = [each for each in sent if "ORDER BY" in each or "FROM runs" in each]
        assert len(ordered) >= 3
        for statement in ordered:
            cursor.execute("FLUSH STATUS")
            cursor.execute(statement)
            cursor.execute(
                "SHOW SESSION STATUS WHERE Variable_name RLIKE 'Sort_rows|Handler_read_(prev|next)'"
            )
            counters = {name: int(value) for name, value in cursor.fetchall()}
            assert counters.pop("Sort_rows") == 0
            assert sum(counters.values()) <= 20


async def test_abandoned_reads_leave_the_pool_sound(host):
    keep = await host(pool_size=2)
    await keep.say(*conversation(200, lambda _: 5000))
    await keep.say("other", threadId="other")
    idle = keep.core.database.idle
    for _ in range(50):
        reads = [keep.Snapshot() for _ in range(4)]
        await until(lambda: idle.qsize() < 2, pause=0)
        for read in reads:
            read.drop()
        await until(lambda: idle.qsize() == 2)
    assert await keep.contents({"threadId": "other"}) == ["other", "re: other"]
    await until(lambda: idle.qsize() == 2)
