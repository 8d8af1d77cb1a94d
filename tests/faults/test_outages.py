"""The database goes away, hangs, or loses a reply."""

import asyncio
import resource

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused, shows
from tests.support.mysql import own_mysql
from tests.support.waiting import until
from threadkeep.v1.threads_pb2 import RUN_STATUS_STOPPED


async def spooled(tmp_path, text):
    await until(lambda: any(text.encode() in p.read_bytes() for p in tmp_path.rglob("*.spool")))


async def test_a_20_second_outage_loses_nothing(spawn, agent):
    with own_mysql() as mysql:
        mysql.query("CREATE DATABASE chat")
        url = ["--database", f"{mysql.url}/chat"]
        keep, peer = await asyncio.gather(spawn(*url), spawn(*url, machine="two"))
        stream, call = await mid_text(keep, agent, "start ", runId="r")
        remote = await peer.join()
        mysql.kill()
        tokens = [f"{n} " for n in range(200)]
        for token in tokens:  # Each has to arrive while the database is still down.
            await asyncio.gather(call.send(ev.delta("a", token)), asyncio.sleep(0.1))
            await stream.until("TEXT_MESSAGE_CONTENT")
        assert not await keep.is_ready()
        assert await keep.metric("threadkeep_spool_bytes") > 0
        with refused("STORAGE_UNAVAILABLE", "UNAVAILABLE"):
            await keep.enqueue("Q1")
        await asyncio.to_thread(mysql.start)

        whole = "start " + "".join(tokens)
        await shows(peer, "U1", whole)
        await call.finish(ev.end("a"))
        for viewer in (stream, remote):
            assert ev.texts(await viewer.rest()) == ["U1", whole]
            assert viewer.events[-1]["type"] == "RUN_FINISHED"
        await until(keep.is_ready)
        assert await keep.metric("threadkeep_spool_bytes") == 0


async def test_acknowledged_is_durable(spawn, agent, link):
    """Nobody is told of a message or an ending that the database does not have."""
    keep, witness = await asyncio.gather(spawn("--database", link.url), spawn(machine="two"))
    stream, call = await mid_text(keep, agent)
    link.hang()
    await call.finish(ev.end("a"))
    await stream.until("TEXT_MESSAGE_END")
    ending = asyncio.create_task(stream.rest())
    sending = asyncio.create_task(keep.Run(thread_id="other", text="U").read())

    async def has_noticed():
        return not await keep.is_ready()

    await until(has_noticed)
    assert (ending.done(), sending.done(), len(agent.inputs)) == (False, False, 1)
    link.come_back()
    await asyncio.gather(ending, sending)
    await keep.kill()
    assert (await witness.ListRuns()).runs[0].end_time.seconds
    assert await witness.contents() == ["U1", "partial"]
    assert (await witness.contents({"threadId": "other"}))[0] == "U"


@pytest.mark.parametrize("failure", ["go_down", "hang"])
async def test_bounded_loss(spawn, agent, link, tmp_path, failure):
    """What was spooled in an outage is stored after a crash and a restart."""
    keep = await spawn("--database", link.url)
    _, call = await mid_text(keep, agent, "before ")
    getattr(link, failure)()
    for _ in range(10):
        await asyncio.gather(call.send(ev.delta("a", ".")), asyncio.sleep(0.1))
    await call.send(ev.delta("a", " during"))
    await spooled(tmp_path, "during")
    await keep.kill()
    link.go_down()
    assert await (await spawn()).contents() == ["U1", "before .......... during"]
    assert not list(tmp_path.rglob("*.spool"))


async def test_a_stop_in_an_outage_halts_the_agent_and_its_ending_outlasts_sigterm(
    spawn, agent, link
):
    keep = await spawn("--database", link.url, "--shutdown-grace", "0")
    _, call = await mid_text(keep, agent)
    link.go_down()
    with refused("STORAGE_UNAVAILABLE", 503):
        await keep.cancel()
    await call.hung_up.wait()
    assert await keep.terminate() == 0
    successor = await spawn()
    assert await successor.contents() == ["U1", "partial"]
    assert (await successor.thread()).status == RUN_STATUS_STOPPED


async def test_a_spool_is_dropped_if_its_thread_has_moved_on(spawn, agent, link, tmp_path):
    keep, other = await asyncio.gather(spawn("--database", link.url), spawn(machine="two"))
    _, call = await mid_text(keep, agent)
    link.go_down()
    await call.send(ev.delta("a", " spooled"))
    await spooled(tmp_path, "spooled")
    await keep.kill()
    await other.DeleteThread()
    successor = await spawn()
    assert await successor.messages() == []
    assert "dropped the spool of 1 runs" in successor.log


@pytest.mark.parametrize("what", ["spool", "disk"])
async def test_a_full_spool_fails_the_run_visibly(spawn, agent, link, what):
    keep = await spawn("--database", link.url, "--spool-mib", 1 if what == "spool" else 100)
    if what == "disk":
        resource.prlimit(keep.child.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
    stream, call = await mid_text(keep, agent)
    link.go_down()
    await call.send(ev.delta("a", "x" * 2**20))
    assert (await stream.rest())[-1]["code"] == "SPOOL_FULL"
    await call.hung_up.wait()
    link.come_back()
    await until(lambda: keep.metric("threadkeep_endings_total"))
    assert await keep.contents() == ["U1", "partial" + "x" * 2**20]
    assert (await keep.ListRuns()).runs[0].error_code == "SPOOL_FULL"


@pytest.mark.parametrize("commit", ["flush", "ending"])
async def test_a_lost_reply_to_a_commit_stores_nothing_twice(spawn, agent, link, commit):
    keep, other = await asyncio.gather(spawn("--database", link.url), spawn(machine="two"))
    stream, call = await mid_text(keep, agent, "one ", runId="r")
    lost = link.lose_reply(b"two ".hex().encode() if commit == "flush" else b"INSERT INTO runs")
    await call.send(ev.delta("a", "two "))
    if commit == "flush":
        await lost.wait()
        await call.send(ev.delta("a", "and "))
        await shows(other, "U1", "one two and ")
    await call.finish(ev.end("a"))
    assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
    assert lost.is_set()
    stored = (await other.ListRunEvents(run_id="r")).entries
    assert [each.event.text_message_content.delta for each in stored] == [
        "",
        "",
        ev.said(stream.events),
        "",
        "",
    ]


async def test_a_lost_reply_to_a_start_leaves_no_run_live_for_good(spawn, agent, link):
    keep = await spawn("--database", link.url)
    link.lose_reply(b"INSERT INTO logs")
    with refused("STORAGE_UNAVAILABLE", 503):
        await keep.say("U1", runId="r")
    assert (await keep.say("U1", runId="r"))[-1]["code"] == "INSTANCE_LOST"
    assert ev.said(await keep.say("U1")) == "re: U1"
    assert len(agent.inputs) == 1


async def test_cut_connections_go_unnoticed(spawn, link):
    keep = await spawn("--database", link.url)
    for message in ("U1", "U2", "U3"):
        link.cut()
        assert ev.said(await keep.say(message)) == f"re: {message}"
