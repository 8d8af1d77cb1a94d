"""A thread's record or item that is damaged, or that a newer version wrote."""

import json

import pytest
from sqlalchemy import delete, select, update

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.cluster.takeover import Takeover
from threadkeep.store.database import Database
from threadkeep.store.tables import items, logs, runs, threads

DAMAGE = {
    "cut short": lambda record: record[:20],
    "empty": lambda record: b"",
    "not text": lambda record: b"\xff\xfe" + record,
    "of another shape": lambda record: b'{"version":"three"}',
    "with a loop": lambda record: record.replace(b'"tree":{', b'"tree":{"forks":{"1":1},'),
}


@pytest.fixture
async def sql(database_url):
    database = Database(database_url)
    yield database.execute
    await database.close()


async def rewrite(sql, change, thread_id=b"t"):
    mine = threads.c.thread_id == thread_id
    [(record,)] = await sql(select(threads.c.record).where(mine))
    await sql(update(threads).where(mine).values(record=change(record)))


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_thread_is_listed_refused_and_can_be_deleted(keep, agent, sql, damage):
    await keep.say("U", threadId="sound")
    await mid_text(keep, agent)
    await keep.enqueue("Q1")
    await keep.cancel()
    await rewrite(sql, damage)

    first = await keep.ListThreads(page_size=1)
    second = await keep.ListThreads(page_token=first.next_page_token)
    listed = [(each.thread_id, each.damaged) for each in (*first.threads, *second.threads)]
    assert listed == [("t", True), ("sound", False)]
    for request in (keep.history, keep.GetThread, lambda: keep.say("U2")):
        with refused("HISTORY_DAMAGED", naming="record is damaged"):
            await request()

    await keep.DeleteThread()

    async def is_erased():
        counts = [len(await sql(select(table.c.number))) for table in (runs, logs, items)]
        return counts == [1, 2, 0]

    await until(is_erased)
    await keep.say("U3")
    assert await keep.contents() == ["U3", "re: U3"]


@pytest.mark.parametrize("successor", ["restarted", "running"])
async def test_a_damaged_thread_stops_no_takeover(spawn, agent, sql, successor):
    dying = await spawn()
    for name in ("a", "t", "z"):
        await mid_text(dying, agent, threadId=name)
    keep = await spawn() if successor == "running" else None
    await rewrite(sql, DAMAGE["cut short"])
    await dying.kill()
    keep = keep or await spawn()

    async def are_ended():
        return len(await sql(select(threads.c.live).where(threads.c.live.is_not(None)))) == 1

    await until(are_ended)
    assert (await keep.say("U2", threadId="z"))[-1]["type"] == "RUN_FINISHED"
    assert await keep.metric('threadkeep_task_failures_total{task="takeover"}')
    assert keep.log.count("record is damaged") == 1


@pytest.mark.parametrize(
    "damage", [update(items).values(request=b"?"), delete(items)], ids=["garbled", "gone"]
)
async def test_a_damaged_item_holds_the_queue_until_it_is_edited(keep, agent, sql, damage):
    stream, call = await mid_text(keep, agent)
    await keep.enqueue("Q1")
    await sql(damage)
    await keep.enqueue("Q2")
    watch = await keep.WatchThread().until("MESSAGES_SNAPSHOT")
    await call.finish(ev.end("a"))
    await stream.rest()
    await watch.until(lambda _: watch.responses[-1].thread.queue_held)

    listed = (await keep.ListQueue()).items
    assert [(item.text, item.damaged) for item in listed] == [("", True), ("Q2", False)]
    with refused("HISTORY_DAMAGED", naming="Edit or remove it"):
        await keep.SendNow(item_id="Q1")
    await keep.EditItem(item_id="Q1", text="anew")
    await keep.SendNow(item_id="Q1")
    await watch.until_said("re: anewre: Q2")


async def test_a_newer_versions_fields_survive_our_writes(keep, agent, sql):
    await mid_text(keep, agent)
    await keep.enqueue("Q1")
    await keep.enqueue("Q2")
    await keep.cancel()

    def add_fields(data):
        record = json.loads(data) | {"novel": {"big": 2**63}}
        for name in ("tree", "queue", "standing"):
            record[name]["novel"] = name
        record["queue"]["items"][0].append("novel")
        return json.dumps(record).encode()

    async def novelties():
        [(data,)] = await sql(select(threads.c.record))
        record = json.loads(data)
        nested = [record[name].get("novel") for name in ("tree", "queue", "standing")]
        tails = [item[-1] for item in record["queue"].get("items", []) if item[0] == "Q1"]
        return [record.get("novel"), *nested, *tails]

    await rewrite(sql, add_fields)
    await keep.UpdateThread(title="Named")
    await keep.MoveItem(item_id="Q1", index=1)
    assert await novelties() == [{"big": 2**63}, "tree", "queue", "standing", "novel"]
    await keep.RemoveItem(item_id="Q1")
    await keep.RemoveItem(item_id="Q2")
    await keep.say("U2")
    await keep.Rollback(message_id="U2")
    # The standing is now another run's, which the newer version's note was not about.
    assert await novelties() == [{"big": 2**63}, "tree", "queue", None]


async def test_a_background_task_that_dies_is_restarted_and_counted(host, monkeypatch):
    starts, watch = [], Takeover.watch_forever

    async def die_once(takeover):
        starts.append(takeover)
        assert len(starts) > 1
        await watch(takeover)

    monkeypatch.setattr(Takeover, "watch_forever", die_once)
    keep = await host()
    await until(lambda: len(starts) == 2)
    assert await keep.metric('threadkeep_task_failures_total{task="takeover"}') == 1
