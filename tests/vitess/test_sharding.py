"""What only a sharded database can show. `make test-vitess` runs these."""

import asyncio

import pytest
from sqlalchemy import func, select

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.vitess import IS_VITESS
from tests.support.waiting import until
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.store.database import Unavailable
from threadkeep.store.tables import threads

pytestmark = pytest.mark.skipif(not IS_VITESS, reason="run `make test-vitess`")

DIGESTS = "performance_schema.events_statements_summary_by_digest"
# Statements on users' data, less the instances' own polls by owner.
ON_USER_DATA = """
    digest_text RLIKE '`(threads|runs|logs|items|blobs|edits)`'
    AND digest_text NOT RLIKE '(WHERE|DISTINCTROW).*`owner`'
"""


def user_on(shard):
    names = (f"user {number}" for number in range(100))
    return next(name for name in names if (digest("default", name)[0] < 0x80) == (shard == "-80"))


@pytest.mark.parametrize("shard", ["-80", "80-"])
async def test_every_command_of_a_user_touches_one_shard(mysql, keep, host, agent, shard):
    other = await host()
    keep.headers = other.headers = {"X-Threadkeep-User": user_on(shard)}
    mysql.beneath(f"TRUNCATE {DIGESTS}")

    agent.plays(*ev.run(ev.result("c", '{"files": [{"path": "f", "content": "x"}]}')))
    await keep.say("U0", state={"a": 1})
    assert await keep.files() == {"f": b"x"}
    await mid_text(keep, agent, runId="r")
    watch = await other.WatchThread().until(lambda events: "partial" in ev.texts(events))
    for text in ("Q1", "Q2", "Q3"):
        await other.enqueue(text)
    await other.EditItem(item_id="Q1", text="edited")
    await other.MoveItem(item_id="Q1", index=1)
    await other.RemoveItem(item_id="Q3")
    await other.SendNow(item_id="Q1")
    await watch.until(
        lambda events: ev.texts(events)[-1] == "re: Q2" and events[-1]["type"] == "RUN_FINISHED"
    )
    await keep.Rollback(message_id="U1")
    await keep.CancelRollback()
    await keep.SwitchBranch(run_id="r")
    await keep.UpdateThread(title="x")
    for read in (
        keep.ListMessages,
        keep.ListRuns,
        keep.ListQueue,
        keep.ListThreads,
        keep.GetThread,
    ):
        await read()
    await keep.ListRunEvents(run_id="r")
    await keep.DeleteThread()
    await until(lambda: not mysql.beneath(f"SELECT 1 FROM `vt_threadkeep_{shard}`.blobs"))

    touched = mysql.beneath(f"SELECT DISTINCT schema_name FROM {DIGESTS} WHERE {ON_USER_DATA}")
    assert [name[-len(shard) :] for (name,) in touched if name] == [shard]


async def test_users_of_both_shards_share_transactions(mysql, keep):
    callers = [{"userId": f"user {number}"} for number in range(30)]
    await asyncio.gather(*(keep.say(each["userId"], forwardedProps=each) for each in callers))
    for each in callers:
        assert (await keep.contents({"forwardedProps": each}))[0] == each["userId"]
    shards = mysql.beneath("SHOW DATABASES LIKE 'vt_threadkeep%'")
    counts = [mysql.beneath(f"SELECT COUNT(*) FROM `{name}`.runs")[0][0] for (name,) in shards]
    assert (len(counts), sum(counts), all(counts)) == (2, 30, True)


async def test_a_shard_that_fails_takes_no_read_from_the_other(mysql, keep):
    users = [user_on("-80"), user_on("80-")]
    for user in users:
        await keep.say("U", forwardedProps={"userId": user})
    reads = [keep.core.threads.read(ThreadKey.of("default", user, "t")) for user in users]
    table, aside = "`vt_threadkeep_80-`.threads", "`vt_threadkeep_80-`.aside"
    mysql.beneath(f"RENAME TABLE {table} TO {aside}")
    try:
        sound, failed = await asyncio.gather(*reads, return_exceptions=True)
    finally:
        mysql.beneath(f"RENAME TABLE {aside} TO {table}")
    assert sound.thread.exists
    assert isinstance(failed, Unavailable)


async def test_a_read_sees_a_commit_although_the_same_query_began_before_it(mysql, keep):
    await keep.say("U")
    slow = select(threads.c.version).where(func.sleep(1) == 0)
    database = keep.core.database
    earlier = asyncio.create_task(database.execute(slow))
    sleeping = "SELECT 1 FROM performance_schema.processlist WHERE state = 'User sleep'"
    await until(lambda: mysql.beneath(sleeping))
    await keep.UpdateThread(title="changed")
    [(after,)], [(before,)] = await database.execute(slow), await earlier
    assert after == before + 1


@pytest.mark.parametrize("hung", ["-80", "80-"])
async def test_a_shard_that_hangs_delays_only_its_own_threads(mysql, keep, host, agent, hung):
    """In one of the two cases, it also has the instance's heartbeat."""
    other = await host()
    stuck, sound = (
        {"forwardedProps": {"userId": user_on(shard)}}
        for shard in sorted(["-80", "80-"], key=lambda shard: shard != hung)
    )
    stuck_stream, stuck_call = await mid_text(keep, agent, **stuck)
    stuck_viewer = await other.join(stuck)
    stream, call = await mid_text(keep, agent, **sound)
    viewer = await other.join(sound)

    with mysql.hanging(hung):
        # More than the pool has links.
        waiting = [
            asyncio.create_task(each.say("U", threadId=f"t{number}", **stuck))
            for number in range(12)
            for each in (keep, other)
        ]
        await stuck_call.send(ev.delta("a", " on"))
        await call.send(ev.delta("a", " and more"))
        await viewer.until_said("and more")
        await other.cancel(sound)
        assert (await stream.rest())[-1]["outcome"] == {"type": "cancelled"}
        assert ev.said(await keep.say("U2", **sound)) == "re: U2"
        assert not any(each.done() for each in waiting)
        for outcome in await asyncio.gather(*waiting, return_exceptions=True):
            assert outcome.status == 503
        assert (await keep.is_ready(), await other.is_ready()) == (True, True)

    await stuck_call.finish(ev.end("a"))
    for each in (stuck_stream, stuck_viewer):
        assert ev.texts(await each.rest()) == ["U1", "partial on"]
