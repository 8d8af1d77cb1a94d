"""Real processes that share a database and nothing else."""

import asyncio
import signal

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused, shows
from tests.support.waiting import until


@pytest.fixture
async def pair(spawn):
    return await asyncio.gather(spawn(machine="one"), spawn(machine="two"))


async def test_a_send_repeated_on_another_instance_calls_the_agent_once(pair, agent):
    stream, call = await mid_text(pair[0], agent, runId="r")
    stream.drop()
    again = await pair[1].start("U1", runId="r")
    await call.finish(ev.delta("a", " and whole"), ev.end("a"))
    assert ev.said(await again.rest()) == "partial and whole"
    assert len(agent.inputs) == 1


async def test_a_cursor_resumes_on_another_instance_ahead_of_the_flush(spawn, agent):
    one, two = await asyncio.gather(spawn("--flush-interval", "500ms"), spawn(machine="two"))
    agent.by_hand()
    first = one.Run(text="U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "seen "))
    await first.until_said("seen")
    second = two.Snapshot(cursor=first.cursor)
    await call.send(ev.delta("a", "unseen"))
    await second.until_said("unseen")
    await call.finish(ev.end("a"))
    assert ev.kinds(await second.rest()) == [
        "TEXT_MESSAGE_CONTENT",
        "TEXT_MESSAGE_END",
        "RUN_FINISHED",
    ]
    assert ev.said(second.events) == "unseen"


async def test_a_stop_through_another_instance_hits_only_its_run(pair, agent):
    owner, other = pair
    stream, call = await mid_text(owner, agent, runId="first")
    await other.CancelRun(request_id="stop")
    assert await other.contents() == ["U1", "partial"]
    assert (await stream.rest())[-1]["outcome"] == {"type": "cancelled"}
    await call.hung_up.wait()

    stream, call = await mid_text(owner, agent, message="U2")
    await other.CancelRun(request_id="stop")
    with refused("NO_LIVE_RUN"):
        await other.cancel(run_id="first")
    await call.finish(ev.end("a"))
    assert "outcome" not in (await stream.rest())[-1]


async def test_the_queue_and_rollback_through_another_instance(pair, agent):
    owner, other = pair
    await mid_text(owner, agent)
    for text in ("Q1", "Q2"):
        await other.enqueue(text)
    await other.SendNow(item_id="Q2")
    await shows(owner, "U1", "partial", "Q2", "re: Q2", "Q1", "re: Q1")
    _, call = await mid_text(owner, agent, message="U2")
    await other.Rollback(message_id="Q1")
    await call.hung_up.wait()
    assert await owner.contents() == ["U1", "partial", "Q2", "re: Q2"]


async def test_one_live_run(pair, agent):
    agent.by_hand()
    sending = [pair[n % 2].start(f"U{n}") for n in range(20)]
    outcomes = await asyncio.gather(*sending, return_exceptions=True)
    assert [each.status for each in outcomes if isinstance(each, Exception)] == [409] * 19
    call = await agent.next_call()
    assert len((await pair[0].ListThreads()).threads) == len(await pair[1].messages()) == 1
    await pair[1].DeleteThread()
    await call.hung_up.wait()
    assert (await pair[0].messages(), len(agent.inputs)) == ([], 1)


async def test_one_ending(pair, agent):
    """The owner is frozen past its lease, and thaws after the thread has moved on."""
    owner, other = pair
    stream, call = await mid_text(owner, agent, runId="r")
    await shows(other, "U1", "partial")
    follower = await other.join()
    owner.signal(signal.SIGSTOP)
    assert (await follower.rest())[-1]["code"] == "INSTANCE_LOST"
    await other.say("U2")
    await call.finish(ev.delta("a", " too late"), ev.end("a"))
    owner.signal(signal.SIGCONT)
    assert (await stream.rest())[-1]["code"] == "INSTANCE_LOST"
    for instance in pair:
        assert await instance.contents() == ["U1", "partial", "U2", "re: U2"]
        assert (await instance.ListRuns()).runs[1].error_code == "INSTANCE_LOST"
    assert ev.said(await owner.say("U3")) == "re: U3"


async def test_a_killed_owners_runs_are_failed_and_its_due_items_sent(spawn, agent):
    owner, other = await asyncio.gather(spawn("--queue-delay", "1h"), spawn(machine="two"))
    _, call = await mid_text(owner, agent, threadId="due")
    await other.enqueue("Q1", thread_id="due")
    await call.finish(ev.end("a"))
    await owner.history({"threadId": "due"})
    stream, _ = await mid_text(owner, agent)
    await shows(other, "U1", "partial")
    follower = await other.Snapshot().until("TEXT_MESSAGE_START")
    cursor = follower.cursor
    await owner.kill()
    stream.drop()

    assert ev.kinds(await follower.rest()).count("RUN_ERROR") == 1
    assert ev.texts(await other.Snapshot(cursor=cursor).rest()) == ["U1", "partial"]
    await until(lambda: len(agent.inputs) == 3)
    assert agent.shown[-1] == ev.user("Q1")
    assert ev.said(await other.say("U2")) == "re: U2"


async def test_a_restart_on_the_same_machine_recovers_at_once(spawn, agent):
    first = await spawn()
    _, call = await mid_text(first, agent)
    await call.send(ev.end("a"))
    await shows(await spawn(machine="two"), "U1", "partial")
    await first.kill()
    second = await spawn()
    assert (await second.ListRuns()).runs[0].error_code == "INSTANCE_LOST"
    await second.say("U2")
    assert ev.contents(agent.shown) == ["U1", "partial", "U2"]


async def test_sigterm_drains(spawn, agent):
    buffered = ["--flush-interval", "1h", "--flush-events", "100"]
    keep, other = await asyncio.gather(
        spawn("--shutdown-grace", "2s", *buffered), spawn(machine="two")
    )
    slow, _ = await mid_text(keep, agent)
    quick, call = await mid_text(keep, agent, threadId="quick")
    await mid_text(other, agent, threadId="remote")
    remote = await keep.Snapshot(thread_id="remote").until("MESSAGES_SNAPSHOT")
    keep.signal(signal.SIGTERM)

    async def is_draining():
        return not await keep.is_ready()

    await until(is_draining)
    with refused("SHUTTING_DOWN", 503):
        await keep.say("U", threadId="new")
    await call.finish(ev.end("a"))
    assert (await quick.rest())[-1]["type"] == "RUN_FINISHED"
    assert (await slow.rest())[-1]["code"] == "SHUTTING_DOWN"
    with refused("SHUTTING_DOWN", "UNAVAILABLE"):
        await remote.rest()
    assert await keep.child.wait() == 0
    assert "Traceback" not in keep.log
    assert await other.contents() == ["U1", "partial"]
