"""An instance that is busy is not taken for dead, and one that is stuck is."""

import asyncio
from contextlib import closing

from sqlalchemy import func, make_url, select

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until
from threadkeep.cluster import heartbeat


def beats(mysql, database_url, keep):
    statement = f"SELECT beat FROM instances WHERE id = X'{keep.core.threads.instance}'"
    return sum(beat for (beat,) in mysql.query(statement, make_url(database_url).database))


async def test_it_beats_with_its_pool_full(host, mysql, database_url):
    keep, name = await host(pool_size=1), make_url(database_url).database
    with closing(mysql.connect()) as holder:
        holder.cursor().execute(f"SELECT GET_LOCK('{name}', 0)")
        read = asyncio.create_task(keep.core.database.execute(select(func.get_lock(name, 60))))
        await until(keep.core.database.idle.empty)
        before = beats(mysql, database_url, keep)
        await until(lambda: beats(mysql, database_url, keep) > before + 1, pause=0.1)
        assert (read.done(), await keep.is_ready()) == (False, True)
    await read


async def test_its_runs_outlast_a_long_stall_of_its_event_loop(
    keep, spawn, agent, mysql, database_url
):
    peer = await spawn(machine="two")
    stream, call = await mid_text(keep, agent)
    # The instance shares this loop, which stands still for longer than a dead one is waited for.
    before = beats(mysql, database_url, keep)
    while before <= (now := beats(mysql, database_url, keep)) < before + 6:
        mysql.query("DO SLEEP(0.2)")
    assert now >= before + 6
    await call.finish(ev.end("a"))
    assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
    assert await peer.contents() == ["U1", "partial"]


async def test_it_stops_beating_once_its_event_loop_is_stuck(
    host, mysql, database_url, monkeypatch
):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.2)
    monkeypatch.setattr(heartbeat, "STUCK_SECONDS", 0.5)
    keep = await host()
    counts = [beats(mysql, database_url, keep)]
    while len(counts) < 2 or counts[-1] != counts[-2]:
        assert len(counts) < 10
        mysql.query("DO SLEEP(1)")
        counts.append(beats(mysql, database_url, keep))
    await until(lambda: beats(mysql, database_url, keep) > counts[-1], pause=0.1)
