"""Interrupts, frontend tool calls and LangGraph's `on_interrupt`."""

import asyncio
import json

import pytest

from tests.support import events as ev
from tests.support.agent import echo, without_tags
from tests.support.client import refused
from tests.support.oracle import VERSIONS
from threadkeep.agents import demo
from threadkeep.v1.threads_pb2 import RUN_STATUS_WAITING

SCHEMA = {"type": "object", "properties": {"approved": {"type": "boolean"}}}
FIRST = {"id": "i1", "reason": "tool_call", "toolCallId": "c", "responseSchema": SCHEMA}
SECOND = {"id": "i2", "reason": "input", "responseSchema": {"type": "string"}}
TOOLS = [{"name": "pick", "description": "In the browser"}]


def answers(*names, status="resolved"):
    payloads = {name: "text" if name == "i2" else {"approved": True} for name in names}
    return [{"interruptId": name, "status": status, "payload": payloads[name]} for name in names]


async def ask(keep, agent, *interrupts):
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted(*interrupts))
    await keep.say("U1")
    agent.script = echo


async def test_interrupts_survive_a_restart_and_are_answered_in_full(host, agent, oracle):
    first = await host()
    await ask(first, agent, FIRST, SECOND)
    await first.stop()
    keep = await host()
    for version in VERSIONS:
        restored = await oracle.client(version).run(f"{keep.url}/history")
        assert restored["interrupts"] == [FIRST, SECOND]
    assert (await keep.thread()).status == RUN_STATUS_WAITING
    for resume, reason in [
        (answers("i1"), "ANSWER_REQUIRED"),
        ([], "ANSWER_REQUIRED"),
        (answers("i1", "i2", "i3"), "NOT_WAITING"),
        (answers("i1", "i1", "i2"), "INVALID_ARGUMENT"),
    ]:
        with refused(reason):
            await keep.say(resume=resume)
    await keep.say(resume=answers("i2", "i1"))
    asking, resumed = agent.inputs
    assert (resumed["threadId"], resumed["resume"]) == (asking["threadId"], answers("i2", "i1"))
    assert ev.ids(without_tags(resumed)) == ["U1", "c"]
    assert "outcome" not in (await keep.history())[-1]


async def test_an_approval_counts_once_even_if_its_run_fails(keep, agent):
    await ask(keep, agent, FIRST)
    agent.plays(ev.STARTED, ev.result("c", "sent"), ev.event("RUN_ERROR", message="Oops."))
    await keep.say(resume=answers("i1"))
    with refused("NOT_WAITING", 409):
        await keep.say(resume=answers("i1"))
    assert len(agent.inputs) == 2
    assert await keep.contents() == ["U1", None, "sent"]
    assert json.loads((await keep.ListRuns()).runs[0].resume_json) == answers("i1")


async def test_a_wait_that_was_answered_does_not_reopen_on_a_rollback(keep, agent):
    await ask(keep, agent, FIRST)
    await keep.say("U2")
    await keep.Rollback(message_id="U2")
    with refused("NOT_WAITING"):
        await keep.say(resume=answers("i1"))


async def test_a_wait_comes_back_when_its_rollback_is_cancelled(keep, agent):
    await ask(keep, agent, FIRST)
    await keep.Rollback(message_id="U1")
    await keep.CancelRollback()
    await keep.say(resume=answers("i1"))
    assert agent.inputs[0]["threadId"] == agent.inputs[1]["threadId"]


async def test_an_expired_interrupt_can_only_be_cancelled(keep, agent):
    await ask(keep, agent, FIRST | {"expiresAt": "2020-01-01T00:00:00Z"})
    with refused("NOT_WAITING", naming="expired"):
        await keep.say(resume=answers("i1"))
    await keep.say(resume=answers("i1", status="cancelled"))


@pytest.mark.parametrize("resume", [[], answers("i1", status="cancelled")])
async def test_a_new_message_abandons_the_wait(keep, agent, resume):
    await ask(keep, agent, FIRST)
    await keep.say("U2", resume=resume)
    asking, next_turn = agent.inputs
    assert next_turn["threadId"] != asking["threadId"]
    assert "resume" not in next_turn
    assert ev.ids(without_tags(next_turn)) == ["U1", "c", "c:interrupted", "U2"]


async def test_two_tabs_send_a_frontend_result_and_one_counts(host, agent):
    first = await host()
    calls = [
        *ev.call("back", "{}", parentMessageId="m"),
        *ev.call("front", "{}", name="pick", parentMessageId="m"),
    ]
    agent.plays(*ev.run(*calls))
    await first.say("U1", tools=TOOLS)
    await first.stop()
    tabs = [await host(), await host()]
    held = await tabs[0].messages()
    assert (await tabs[0].history())[-1]["outcome"]["pendingToolCallIds"] == ["front"]

    agent.plays(*ev.run(ev.result("back"), *ev.text("a", "Both.")))
    sending = [tab.say(*held, ev.tool("front", "red", f"tab{n}")) for n, tab in enumerate(tabs)]
    outcomes = await asyncio.gather(*sending, return_exceptions=True)
    assert [each.status for each in outcomes if isinstance(each, Exception)] == [409]
    assert len(agent.inputs) == 2
    assert ev.contents(agent.shown) == ["U1", None, "red"]
    assert await tabs[1].contents() == ["U1", None, "red", "done", "Both."]


async def test_results_may_come_with_the_next_message(keep, agent):
    agent.plays(*ev.run(*ev.call("c1", "{}", name="pick"), *ev.call("c2", "{}", name="pick")))
    await keep.say("U1", tools=TOOLS)
    with refused("ANSWER_REQUIRED", 409, "'c2'"):
        await keep.say(ev.tool("c1"))
    await keep.say(ev.tool("c1"), "U2")
    assert ev.ids(agent.shown) == ["U1", "c1", "c1-result", "c2", "c2:interrupted", "U2"]


async def test_on_interrupt_is_restated_and_answered_once(host, agent):
    first = await host()
    question = ev.event("CUSTOM", name="on_interrupt", value={"ask": "Sure?"})
    agent.plays(*ev.run(question))
    await first.say("U1")
    await first.stop()
    keep = await host()
    assert (await keep.history())[-2] == question
    agent.script = echo
    command = {"command": {"resume": False}}
    await keep.say("U1", forwardedProps=command)
    assert agent.inputs[0]["threadId"] == agent.inputs[1]["threadId"]
    with refused("NOT_WAITING", 409):
        await keep.say("U1", forwardedProps=command)


async def test_the_demo_agent_asks_for_approval(host, oracle, monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS_PER_WORD", 0)
    keep, client = await host(agent=[]), oracle.client()
    [question] = (await client.run(keep.url, ev.user("U1", "Ask for approval")))["interrupts"]
    result = await client.run(keep.url, resume=answers(question["id"]))
    assert ev.contents(result["messages"])[-2:] == [
        '{"published": true}',
        "Published, in make-believe.",
    ]
    assert result["messages"] == await keep.messages()
