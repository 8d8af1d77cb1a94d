"""Runs behind the sidecar, while instances die."""

import asyncio
import signal

import pytest

from tests.handover.conftest import UNFLUSHED
from tests.support import events as ev
from tests.support.agent import echo
from tests.support.client import fails_with, shows
from tests.support.files import change, tree, workspace_of
from tests.support.proxy import proxy_to
from tests.support.sidecar import Resuming
from tests.support.waiting import until
from threadkeep.client import AsyncClient
from threadkeep.runs import handover
from threadkeep.settings import address
from threadkeep.v1.threads_pb2 import RUN_STATUS_STOPPED

A = "a-U1"
WHOLE = ["RUN_STARTED", "TEXT_MESSAGE_START", "TEXT_MESSAGE_END", "RUN_FINISHED"]


def handovers(instance):
    return instance.metric("threadkeep_handovers_total")


async def ends_whole(site, viewer, call, text="one two", where=-1):
    await call.finish(ev.delta(A, "two"), ev.end(A))
    events = await viewer.rest()
    assert (ev.said(events), viewer.restarts) == (text, 0)
    assert [kind for kind in ev.kinds(events) if kind != "TEXT_MESSAGE_CONTENT"] == WHOLE
    assert await site.instances[where].contents() == ["U1", text]
    assert len(site.agent.inputs) == 1


async def test_runs_outlive_instances(site, agent):
    """The owner is killed, and then the instance that it was handed to."""
    first, *others = await site.open(3, first=UNFLUSHED)
    viewer, call = await site.mid_text()
    await others[0].enqueue("Q1")
    await first.kill()
    await call.send(ev.delta(A, "lost "))
    await viewer.until_said("lost")

    [second] = [each for each in others if await handovers(each)]
    [third] = [each for each in others if each is not second]
    watcher = await third.join()
    await second.kill()
    agent.script = echo
    await call.finish(ev.delta(A, "two"), ev.end(A))
    assert (ev.said(await viewer.rest()), viewer.restarts) == ("one lost two", 0)
    assert ev.texts(await watcher.rest()) == ["U1", "one lost two"]
    await shows(third, "U1", "one lost two", "Q1", "re: Q1")
    assert [each["runId"] for each in agent.inputs] == ["U1", "Q1"]
    assert not any("threadkeep" in name.lower() for name in agent.headers[0])


async def test_the_only_instance_is_killed_and_started_again(site):
    [keep] = await site.open(1, *UNFLUSHED)
    viewer, call = await site.mid_text()
    await keep.kill()
    await call.send(ev.delta(A, "alone "))
    await site.start(0)
    await ends_whole(site, viewer, call, "one alone two")


async def test_the_sdk_resumes_by_itself(site, agent):
    [keep] = await site.open(1, *UNFLUSHED)
    agent.by_hand()
    async with AsyncClient(site.servers[0]) as client:
        events = client.thread("t").send("U1")
        await anext(events)
        await (call := await agent.next_call()).send(ev.STARTED, ev.start(A), ev.delta(A, "one "))
        assert [await anext(events) for _ in range(2)][-1].text_message_content.delta == "one "
        await keep.kill()
        await call.finish(ev.delta(A, "two"), ev.end(A))
        await site.start(0)
        rest = [event async for event in events]
    kinds = ["text_message_content", "text_message_end", "run_finished"]
    assert [event.WhichOneof("kind") for event in rest] == kinds
    assert rest[0].text_message_content.delta == "two"


async def test_a_kill_before_the_first_event(site, agent):
    [keep] = await site.open(1)
    agent.by_hand()
    viewer, call = site.send(), await agent.next_call()
    await viewer.until("RUN_STARTED")
    await keep.kill()
    await site.start(0)
    await call.send(ev.STARTED, ev.start(A), ev.delta(A, "one "))
    await ends_whole(site, viewer, call)


@pytest.mark.parametrize("has_header", [False, True])
async def test_a_run_that_never_reached_the_sidecar_is_sent_by_the_next_owner(
    site, spawn, agent, has_header
):
    flags = ["--forward-header", "x-token", "--seal-key", "k" * 32]
    [keep] = await site.open(1, *flags)
    await keep.kill()
    async with proxy_to(("127.0.0.1", site.sidecar.port)) as way:
        way.go_down()
        url = f"http://127.0.0.1:{way.port}/"
        keep = await spawn("--agent", url, *flags, machine="0")
        keep.headers = {"x-token": "the user's"} if has_header else {}
        tools = [{"name": "look", "description": "", "parameters": {}}]
        sent = await keep.start("U1", tools=tools, forwardedProps={"plan": "secret-plan"})
        await sent.until("RUN_STARTED")
        await keep.kill()
    await shows(await site.start(0), "U1", "re: U1")
    [given] = agent.inputs
    assert (given["tools"], given["forwardedProps"]["plan"]) == (tools, "secret-plan")
    assert agent.headers[0].get("x-token") == keep.headers.get("x-token")


async def test_a_kill_inside_a_tool_call_keeps_ids_state_and_the_snapshot(site, agent):
    first, second = await site.open(2)
    agent.plays(*ev.run(*ev.text("a", "earlier"), *ev.call("c"), ev.result("c")))
    await first.say("U0")
    agent.by_hand()
    viewer, call = site.send(), await agent.next_call()
    opener, half, closer = ev.call("c", '{"q":')
    await call.send(ev.STARTED, ev.state({"n": 1}), *ev.text("a", "again"), opener, half)
    await viewer.until("TOOL_CALL_ARGS")
    await until(lambda: _shows_call(second))
    await first.kill()
    await until(lambda: handovers(second))
    restated = [*call.input["messages"], ev.assistant("a", "again")]
    await call.send(half | {"delta": "1}"}, closer, ev.result("c", "found"), ev.set_state("/n", 2))
    await call.finish(ev.snapshot(*restated, ev.caller("c", "c", '{"q":1}'), ev.tool("c", "found")))
    assert ((await viewer.rest())[-1]["type"], viewer.restarts) == ("RUN_FINISHED", 0)
    messages = await second.messages()
    assert ev.contents(messages) == ["U0", "earlier", None, "done", "U1", "again", None, "found"]
    assert messages[-2]["toolCalls"][0]["function"]["arguments"] == '{"q":1}'
    assert (len(set(ev.ids(messages))), await second.state()) == (8, {"n": 2})


async def _shows_call(instance):
    return '{"q":' in str(await instance.messages())


async def test_a_kill_between_the_last_event_and_its_commit(site, link):
    first, second = await site.open(2, first=["--database", link.url])
    viewer, call = await site.mid_text()
    link.hang()
    await call.finish(ev.delta(A, "two"), ev.end(A))
    await viewer.until("TEXT_MESSAGE_END")
    await first.kill()
    events = await viewer.rest()
    assert (ev.said(events), events[-1]["type"]) == ("one two", "RUN_FINISHED")
    assert (await second.contents(), len(site.agent.inputs)) == (["U1", "one two"], 1)


async def test_a_run_that_the_sidecar_has_whole_is_handed_to_whoever_sends_it_again(
    site, host, agent, monkeypatch
):
    """Nothing of it was stored, and its next owner is quicker than the sidecar's patience."""
    monkeypatch.setattr(handover, "_RESEND_SECONDS", 0)
    [keep] = await site.open(1, *UNFLUSHED)
    agent.by_hand()
    viewer, call = await keep.start("U1"), await agent.next_call()
    keep.signal(signal.SIGSTOP)
    await call.finish(ev.STARTED, *ev.text(A, "whole"))
    await asyncio.sleep(0.2)  # For the sidecar to pass it on, which nothing shows.
    await keep.kill()
    viewer.drop()
    data_dir, grpc = site.folder / "0", address(site.servers[0])
    await shows(await host(agent=[site.sidecar.url], data_dir=data_dir, grpc=grpc), "U1", "whole")
    assert len(agent.inputs) == 1


async def test_a_kill_during_an_outage_that_outlasts_the_timeout(site, link):
    first, _ = await site.open(2, "--database", link.url, sidecar=["--reattach-timeout", "1s"])
    viewer, call = await site.mid_text()
    link.go_down()
    await first.kill()
    await call.send(ev.delta(A, "unstored "))
    refusals = 'threadkeep_rpc_latency_seconds_count{code="OK",method="RecordRun"}'

    async def has_been_asked_often():
        return await site.instances[1].metric(refusals) > 8

    await until(has_been_asked_often, 60, pause=0.2)
    link.come_back()
    await ends_whole(site, viewer, call, "one unstored two")


async def test_an_owner_that_was_frozen_writes_nothing_and_its_viewers_go_on(site):
    first, second = await site.open(2, first=[*UNFLUSHED, "--idle-timeout", "4s"])
    viewer, call = await site.mid_text()
    first.signal(signal.SIGSTOP)
    await call.send(ev.delta(A, "frozen "))
    await until(lambda: handovers(second), pause=0.05)
    await call.send(ev.delta(A, "moved "))
    first.signal(signal.SIGCONT)
    await viewer.until_said("moved")
    assert await first.metric("threadkeep_live_runs") == 0
    await ends_whole(site, viewer, call, "one frozen moved two")


async def test_a_dropped_connection_is_unnoticed_by_a_stock_client(site, spawn, agent, oracle):
    [keep] = await site.open(1)
    await keep.kill()
    async with proxy_to(("127.0.0.1", site.sidecar.port)) as way:
        keep = await spawn("--agent", f"http://127.0.0.1:{way.port}/", "--grpc", site.servers[0])
        agent.by_hand()
        sent, call = await keep.start("U1"), await agent.next_call()
        await call.send(ev.STARTED, ev.start(A), ev.delta(A, "one "))
        await sent.until_said("one")
        joined, watch = oracle.client().start(f"{keep.url}/history"), keep.WatchThread()
        await asyncio.gather(joined.joined.wait(), watch.until("MESSAGES_SNAPSHOT"))
        way.cut()
        await until(lambda: handovers(keep))
        await call.finish(ev.delta(A, "two"), ev.end(A))
        assert (ev.said(await sent.rest()), sent.events[-1]["type"]) == ("one two", "RUN_FINISHED")
        assert ev.contents((await joined.result())["messages"]) == ["U1", "one two"]
        await watch.until("RUN_FINISHED")
        assert ev.kinds(watch.events).count("MESSAGES_SNAPSHOT") == 1
        assert ev.texts(watch.events) == ["U1", "one two"]


@pytest.mark.parametrize("sidecar_answers", [True, False])
async def test_a_stop_during_a_handover(site, sidecar_answers):
    first, second = await site.open(2)
    viewer, call = await site.mid_text()
    await shows(second, "U1", "one ")
    site.sidecar.child.send_signal(signal.SIGSTOP)
    await first.kill()
    stopping = asyncio.ensure_future(second.CancelRun())
    if sidecar_answers:
        await until(lambda: second.metric("threadkeep_calls"))
    else:
        await stopping
    site.sidecar.child.send_signal(signal.SIGCONT)
    assert (await stopping).run_id == "U1"
    await asyncio.wait_for(call.hung_up.wait(), 20)
    assert ev.texts(await viewer.rest()) == ["U1", "one "]
    assert (await second.ListRuns()).runs[0].status == RUN_STATUS_STOPPED


async def test_a_replay_that_differs_replaces_the_log_and_restarts_viewers(site):
    """One instance keeps RAW events and the others do not, as another version might."""
    first, second, third = await site.open(3, first=["--keep-raw"])
    viewer, call = await site.mid_text()
    await call.send(ev.event("RAW", event=1), ev.delta(A, "raw "))
    await viewer.until_said("raw")
    await shows(third, "U1", "one raw ")
    others = [Resuming([each], "Snapshot") for each in (second, third)]
    await asyncio.gather(*(each.until("MESSAGES_SNAPSHOT") for each in others))
    await first.kill()
    await until(lambda: _any_handover(second, third))
    await call.send(ev.delta(A, "two"))
    for each in (viewer, *others):
        await each.until(lambda events: ev.texts(events) == ["U1", "one raw two"])
    await call.finish(ev.end(A))
    for each in (viewer, *others):
        assert (ev.texts(await each.rest()), each.restarts) == (["U1", "one raw two"], 1)
    assert "RAW" not in str(await third.ListRunEvents(run_id="U1")).upper().replace("ONE RAW", "")


async def _any_handover(*instances):
    return sum([await handovers(each) for each in instances])


async def test_files_are_tracked_across_a_handover(site, agent, tmp_path):
    first, second = await site.open(2, "--workspace", tmp_path / "files")
    await first.say("U0")
    folder = workspace_of(agent.inputs.pop())
    before = {"early": b"1", "late": b"2", "gone": b"3"}
    change(folder, before)
    viewer, call = await site.mid_text()
    change(folder, {"early": b"changed", "gone": None, "new": b"4"})
    await first.kill()
    await until(lambda: handovers(second))
    change(folder, {"late": b"changed"})
    await call.finish(ev.end(A))
    await viewer.rest()
    assert not any(each.conflict for each in (await second.Rollback(message_id="U1")).files)
    assert tree(folder) == before


async def test_a_sidecar_that_dies_fails_its_runs_with_their_text_kept(site, agent):
    [keep] = await site.open(1)
    viewer, call = await site.mid_text()
    await site.sidecar.kill()
    await site.start_sidecar()
    assert (await viewer.rest())[-1]["code"] == "AGENT_BROKE_OFF"
    assert call.hung_up.is_set()
    agent.script = echo
    await keep.say("U2")
    assert await keep.contents() == ["U1", "one ", "U2", "re: U2"]


async def test_a_run_that_loses_both_is_failed_and_not_sent_again(site, agent, mysql, database_url):
    [keep] = await site.open(1, "--reattach-timeout", "5s")
    agent.by_hand()
    viewer = await site.send().until("RUN_STARTED")
    await agent.next_call()
    unsent = f"SELECT 1 FROM {database_url.rpartition('/')[2]}.items"
    await until(lambda: not mysql.query(unsent), pause=0.05)
    await asyncio.gather(keep.kill(), site.sidecar.kill())
    await site.start_sidecar()
    await fails_with(await site.start(0), "INSTANCE_LOST")
    assert (len(agent.inputs), (await viewer.rest())[-1]["code"]) == (1, "INSTANCE_LOST")


async def test_an_owner_that_is_cut_off_from_the_database_lets_go(site, link):
    first, second = await site.open(2)
    await first.kill()  # The owner starts last, so that it knows of its peer.
    await site.start(0, "--database", link.url, "--reattach-timeout", "2s")
    viewer, call = await site.mid_text()
    link.go_down()
    await until(lambda: handovers(second), 40, pause=0.1)
    await ends_whole(site, viewer, call)
