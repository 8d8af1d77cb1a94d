"""An agent that has not begun is tried again, and an answer that it never got is not spent."""

import time
from email.utils import formatdate

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import ScriptedAgent, echo, mid_text, serving, without_tags
from tests.support.client import refused, shows
from tests.support.programs import free_port
from tests.support.waiting import until
from threadkeep.agents import retries
from threadkeep.v1.threads_pb2 import RUN_STATUS_FAILED, RUN_STATUS_LIVE, RUN_STATUS_WAITING

QUESTION = {"id": "i", "reason": "tool_call", "toolCallId": "c"}
YES = [{"interruptId": "i", "status": "resolved", "payload": True}]
TOOLS = [{"name": "search", "description": ""}]
# How a run asks, and the request that answers it.
WAITS = {
    "interrupt": ([ev.interrupted(QUESTION)], [], {"resume": YES}),
    "frontend tool": ([ev.FINISHED], [ev.tool("c")], {}),
    "on_interrupt": (
        [ev.event("CUSTOM", name="on_interrupt", value="Sure?"), ev.FINISHED],
        [],
        {"forwardedProps": {"command": {"resume": True}}},
    ),
}


def refuse(agent, status, times=None, **headers):
    until_call = times and len(agent.inputs) + times

    async def handler(request):
        if len(agent.inputs) == until_call:
            agent.handler = None
        return web.Response(status=status, headers=headers)

    agent.handler = handler


async def ask(keep, agent, kind="interrupt"):
    agent.plays(ev.STARTED, ev.state({"n": 1}), *ev.call("c", "{}"), *WAITS[kind][0])
    await keep.say("U1", tools=TOOLS if kind == "frontend tool" else [])
    agent.script = echo


@pytest.mark.parametrize(("status", "headers"), [(429, {}), (503, {"Retry-After": "0"})])
async def test_a_busy_agent_costs_a_queue_only_a_short_wait(keep, agent, status, headers):
    _, call = await mid_text(keep, agent)
    for text in ("U2", "U3"):
        await keep.enqueue(text)
    refuse(agent, status, times=2, **headers)
    await call.finish(ev.end("a"))
    await shows(keep, "U1", "partial", "U2", "re: U2", "U3", "re: U3")
    assert agent.inputs[1] == agent.inputs[2] == agent.inputs[3]


@pytest.mark.parametrize(
    ("status", "headers"), [(503, {}), (502, {"Retry-After": "0"}), (429, {"Retry-After": "3600"})]
)
async def test_other_refusals_and_long_ones_fail_at_once(keep, agent, status, headers):
    refuse(agent, status, **headers)
    assert (await keep.say("U1"))[-1]["code"] == "AGENT_HTTP_ERROR"
    assert len(agent.inputs) == 1


def test_retry_after_is_seconds_or_a_date():
    assert 3000 < retries.seconds_in(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [*map(retries.seconds_in, ["7", "-1", "nan", "soon", ""])] == [7, 0, 0, 0, 0]


async def test_a_run_outlasts_an_agent_that_is_down(host, caplog):
    agent, port = ScriptedAgent(), free_port()
    keep = await host(agent=[f"http://127.0.0.1:{port}/"])
    stream = await keep.start("U1")
    await until(lambda: "cannot reach the agent" in caplog.text)
    assert (await keep.thread()).status == RUN_STATUS_LIVE
    async with serving(agent.handle, port):
        assert ev.said(await stream.rest()) == "re: U1"


@pytest.mark.parametrize("kind", WAITS)
async def test_a_wait_stands_if_the_agent_never_begins(host, kind):
    agent, port = ScriptedAgent(), free_port()
    options = {"agent": [f"http://127.0.0.1:{port}/"], "agent_retry": 0.05}
    keep, (_, messages, answer) = await host(**options), WAITS[kind]
    async with serving(agent.handle, port):
        await ask(keep, agent, kind)
    await keep.enqueue("U2")
    before = await keep.history()
    for _ in range(2):
        events = await keep.say(*messages, state={"n": 2}, **answer)
        assert events[-1]["code"] == "AGENT_UNREACHABLE"
    await keep.stop()

    keep = await host(**options)
    assert await keep.history() == before
    assert (await keep.thread()).status == RUN_STATUS_WAITING
    assert (await keep.ListRuns()).runs[0].status == RUN_STATUS_FAILED
    async with serving(agent.handle, port):
        await keep.say(*messages, **answer)
        await shows(keep, "U1", None, *ev.contents(messages), "re: U1", "U2", "re: U2")
    assert len({each["threadId"] for each in agent.inputs}) == 1
    assert ev.ids(without_tags(agent.inputs[1])) == ["U1", "c", *ev.ids(messages)]
    assert agent.inputs[1]["state"] == {"n": 1}


async def test_stop_ends_the_attempts_and_the_wait_stands(keep, agent, caplog):
    await ask(keep, agent)
    watcher = await keep.WatchThread().until("RUN_FINISHED")
    refuse(agent, 429, times=1, **{"Retry-After": "20"})
    stream = await keep.start(resume=YES)
    await until(lambda: "the agent is busy" in caplog.text)
    await keep.cancel()
    assert (await stream.rest())[-1]["outcome"] == {"type": "cancelled"}
    await watcher.until("MESSAGES_SNAPSHOT")
    assert watcher.events[-1]["outcome"]["interrupts"] == [QUESTION]

    await keep.Rollback(message_id="U1")
    await keep.SwitchBranch(message_id="U1")
    await keep.say(resume=YES)
    assert len(agent.inputs) == 3
    assert agent.inputs[0]["threadId"] == agent.inputs[2]["threadId"]


async def test_another_result_replaces_one_that_was_not_delivered(host, agent):
    keep = await host(agent_retry=0)
    await ask(keep, agent, "frontend tool")
    refuse(agent, 429, times=1)
    await keep.say(first := ev.tool("c", "red", "first"))
    await keep.say(first, ev.tool("c", "blue", "second"))
    assert ev.contents(agent.shown) == ["U1", None, "blue"]


async def test_an_answer_that_may_have_had_effects_is_spent(keep, agent):
    await ask(keep, agent)
    refuse(agent, 500)
    await keep.say(resume=YES)
    with refused("NOT_WAITING"):
        await keep.say(resume=YES)
