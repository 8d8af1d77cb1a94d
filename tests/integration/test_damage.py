"""Stored events that are deleted, repeated, reordered or garbled."""

import random

import pytest
from sqlalchemy import delete, insert, select, text, update

from tests.support import events as ev
from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.store import formats
from threadkeep.store.database import Database
from threadkeep.store.tables import logs, runs, threads

BODY = [*ev.text("a", "first"), *ev.text("b", "second"), *ev.text("c", "third")]
# The lines are those of BODY, so 3 opens "b" and 4 is its text.
DAMAGE = {
    "deleted": (lambda lines: lines[:3] + lines[4:], ["first"], ["first", "third"]),
    "repeated": (
        lambda lines: lines[:5] + lines[4:],
        ["first", "second"],
        ["first", "second", "third"],
    ),
    "reordered": (
        lambda lines: [*lines[:3], lines[4], lines[3], *lines[5:]],
        ["first"],
        ["first", "second", "third"],
    ),
    "garbled": (
        lambda lines: [line.replace(b"second", b"sec0nd") for line in lines],
        ["first", ""],
        ["first", "", "third"],
    ),
    "without its closer": (
        lambda lines: lines[:5] + lines[6:],
        ["first", "second"],
        ["first", "second", "third"],
    ),
}
damages = pytest.mark.parametrize(("damage", "prefix", "most"), DAMAGE.values(), ids=DAMAGE)


@pytest.fixture
async def sql(keep, database_url):
    database = Database(database_url)
    yield database.execute
    await database.close()


async def lines_of(sql, number):
    rows = await sql(select(logs.c.events).where(logs.c.number == number, logs.c.position > 0))
    return [line for (events,) in rows for line in formats._inflate(events).splitlines()]


async def rewrite_log(sql, number, damage):
    lines, [thread] = await lines_of(sql, number), await sql(select(threads))
    await sql(delete(logs).where(logs.c.number == number, logs.c.position > 0))
    await sql(insert(logs), [(*thread[:2], number, 1, b"\n".join(damage(lines)))])


async def expect(keep, prefix, most):
    for strict in (await keep.history(), await keep.Snapshot().rest()):
        assert ev.texts(strict) == prefix
        assert strict[-1]["code"] == "HISTORY_DAMAGED"
    with refused("HISTORY_DAMAGED", "DATA_LOSS"):
        await keep.ListMessages()
    options = {"best_effort": True, "follow": False}
    for lenient in (await keep.history(**options), await keep.Snapshot(**options).rest()):
        assert ev.texts(lenient) == most
        assert lenient[-1]["type"] == "RUN_FINISHED"


@damages
async def test_in_a_finished_run(keep, agent, sql, caplog, damage, prefix, most):
    agent.plays(*ev.run(*BODY))
    await keep.say("U1")
    agent.plays(*ev.run())
    await keep.say("U2")
    await rewrite_log(sql, 1, damage)
    await sql(update(runs).where(runs.c.number == 1).values(piece=b"garbage"))
    await expect(keep, ["U1", *prefix], ["U1", *most, "U2"])
    assert "is damaged" in caplog.text
    assert ev.kinds(await keep.say("U3"))[-1] == "RUN_FINISHED"


@damages
async def test_in_a_live_run(keep, host, agent, sql, oracle, damage, prefix, most):
    agent.by_hand()
    await keep.start("U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, *BODY)

    async def is_stored():
        return len(await lines_of(sql, 1)) == len(BODY)

    await until(is_stored)
    await rewrite_log(sql, 1, damage)
    other = await host()
    await expect(other, ["U1", *prefix], ["U1", *most])
    follower = oracle.client().start(f"{other.url}/history?best_effort=true")
    await follower.joined.wait()
    await call.finish(*ev.text("d", "fourth"))
    assert ev.contents((await follower.result())["messages"]) == ["U1", *most, "fourth"]


@pytest.mark.parametrize(
    "what", ["piece", "ids", "summary", "state", "the row", "the head's state"]
)
async def test_all_else_is_rebuilt_from_a_sound_log(keep, host, agent, sql, what):
    for number in (1, 2):
        agent.plays(*ev.run(*ev.text("a", "x"), ev.set_state(f"/k{number}", number)))
        await keep.say(f"U{number}")
    before = await keep.history(lifecycle=True, metadata=True)
    if what == "the row":
        await sql(delete(runs))
    elif what == "the head's state":
        await sql(update(threads).values(state=b"z" + bytes(range(200))))
    else:
        await sql(update(runs).values({what: b"00000000{}"}))
    other = await host()
    assert await other.history(lifecycle=True, metadata=True) == before
    await other.Rollback(message_id="U2")
    await other.say("U3")
    assert agent.inputs[-1]["state"] == {"k1": 1}
    assert len(set(ev.ids(await other.messages()))) == 4


async def test_a_compressed_log_that_is_cut_short_keeps_its_start(keep, agent, sql):
    agent.plays(*ev.run(*(event for n in range(50) for event in ev.text(f"a{n}", f"text {n}"))))
    await keep.say("U1")
    [row] = await sql(select(logs).where(logs.c.position == 1))
    await sql(update(logs).where(logs.c.position == 1).values(events=row[-1][:-300]))
    await sql(update(runs).values(piece=b"garbage"))
    events = await keep.history()
    assert ev.texts(events)[:3] == ["U1", "text 0", "text 1"]
    assert events[-1]["code"] == "HISTORY_DAMAGED"


@pytest.mark.parametrize("best_effort", [False, True])
async def test_a_storage_failure_is_an_error_either_way(keep, sql, best_effort):
    await keep.say("U1")
    await sql(text("DROP TABLE runs"))
    [event] = await keep.history(best_effort=best_effort)
    assert (event["type"], event["code"]) == ("RUN_ERROR", "STORAGE_UNAVAILABLE")
    with refused("STORAGE_UNAVAILABLE", "UNAVAILABLE"):
        await keep.Snapshot(best_effort=best_effort).rest()


@pytest.mark.parametrize("is_damaged", [False, True])
async def test_state_that_repeats_the_messages_is_stored_by_them(keep, agent, sql, is_damaged):
    said = [random.Random(turn).randbytes(1000).hex() for turn in range(3)]
    for turn in range(3):
        agent.plays(*ev.run(*ev.text(f"a{turn}", said[turn]), ev.state({"said": said[: turn + 1]})))
        await keep.say(f"U{turn}")
    assert max(len(patch) for (patch,) in await sql(select(runs.c.state))) < 200
    if is_damaged:
        await sql(update(runs).values(piece=b"garbled"))
    await keep.Rollback(message_id="U2")
    assert await keep.state() == {"said": said[:2]}
