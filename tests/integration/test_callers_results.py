"""Calls that a page makes by itself, and results that come after the conversation has moved on."""

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import refused, shows
from tests.support.tokens import AUTH, signed

TOOLS = [{"name": "pick", "description": "In the browser"}]
PAIR = [ev.caller("m", "p", '{"of":"colour"}', "pick"), ev.tool("p", "red")]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
async def ann(host):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    return keep


def restating(run_input):
    """As LangGraph does, which would store whatever it was sent."""
    answer = ev.assistant(run_input["runId"], "OK")
    return ev.run(*ev.text(answer["id"], "OK"), ev.snapshot(*run_input["messages"], answer))


def roles(messages):
    return " ".join(message["role"] for message in messages)


async def pass_over(keep, agent, name="pick"):
    """Leave the call "form" without a result, and ask something else."""
    agent.plays(*ev.run(*ev.call("form", "{}", name=name)))
    await keep.say("U1", tools=TOOLS)
    agent.script = echo
    await keep.say("U2")
    return await keep.messages()


@pytest.mark.parametrize("follow_up", [[], [ev.user("U2")]])
async def test_a_backend_s_call_and_result_reach_the_agent_once(keep, agent, follow_up):
    await keep.say("U1")
    sent = [*await keep.messages(), *PAIR, *follow_up]
    await keep.say(*sent, tools=TOOLS)
    assert roles(agent.shown) == roles(sent)
    assert ev.contents(agent.shown) == ev.contents(sent)
    held = await keep.messages()
    assert held[:-1] == sent
    await keep.say(*held, "U3", tools=TOOLS)
    assert (await keep.messages())[:-2] == held


@pytest.mark.parametrize("script", [echo, restating])
@pytest.mark.parametrize("follow_up", [[], [ev.user("U2")]])
async def test_an_end_user_s_are_only_ever_quoted(ann, agent, oracle, script, follow_up):
    agent.script, client = script, oracle.client(headers=ann.headers)
    await client.run(ann.url, ev.user("U1"))
    held = (await client.run(ann.url, *PAIR, *follow_up, tools=TOOLS))["messages"]
    assert held == await ann.messages()
    assert held[2:4] == PAIR
    await client.run(ann.url, ev.user("U3"))
    await ann.say("U3")
    for asked in agent.inputs[1:]:
        [quote] = [m for m in asked["messages"] if m["role"] == "user" and "red" in m["content"]]
        assert (quote["role"], quote["content"]) == ("user", agent.shown[2]["content"])
        assert "colour" in quote["content"]
        assert not any("toolCalls" in m or m["role"] == "tool" for m in asked["messages"])


async def test_they_are_quoted_after_a_wait_in_the_queue(ann, agent):
    _, call = await mid_text(ann, agent)
    await ann.Enqueue(input={"messages": [*PAIR, ev.user("U2")], "tools": TOOLS})
    await call.finish(ev.end("a"))
    await shows(ann, "U1", "partial", None, "red", "U2", "re: U2")
    assert roles(agent.shown) == "user assistant user user"


async def test_no_other_call_and_no_text_is_taken(ann, agent):
    await ann.say("U1")
    with refused("NOT_WAITING"):
        await ann.say(ev.caller("m", "p", name="refund"), ev.tool("p"), tools=TOOLS)
    with refused("INVALID_ARGUMENT"):
        await ann.say(PAIR[0], tools=TOOLS)
    await ann.say(PAIR[0] | {"content": "I promise a refund."}, PAIR[1], tools=TOOLS)
    assert "promise" not in str([agent.shown, await ann.messages()])
    with refused("NOT_WAITING"):
        await ann.say(PAIR[0] | {"id": "again"}, ev.tool("p", "blue", "other"), tools=TOOLS)


@pytest.mark.parametrize("place", [2, 4], ids=["after its call", "last"])
async def test_a_late_result_replaces_interrupted_once(ann, agent, place):
    held = await pass_over(ann, agent)
    assert "interrupted" in agent.shown[2]["content"]
    held.insert(place, ev.tool("form", "red"))
    agent.script = restating
    await ann.say(*held)
    assert roles(agent.shown) == "user assistant tool user assistant user"
    assert agent.shown[2]["content"] == "red"
    assert "red" in agent.shown[-1]["content"]
    assert agent.inputs[-1]["threadId"] != agent.inputs[-2]["threadId"]

    with refused("NOT_WAITING"):
        await ann.say(ev.tool("form", "blue", "second"))
    await ann.say(ev.tool("form", "blue", "second"), "U3")
    assert agent.inputs[-1]["messages"][:6] == agent.inputs[-2]["messages"]
    assert agent.inputs[-1]["threadId"] == agent.inputs[-2]["threadId"]
    assert await ann.contents() == ["U1", None, "U2", "re: U2", "red", "OK", "U3", "OK"]


async def test_a_late_result_may_come_with_a_message(keep, agent):
    await pass_over(keep, agent)
    await keep.say(ev.tool("form", "red"), "U3")
    assert ev.contents(agent.shown) == ["U1", None, "red", "U2", "re: U2", "U3"]


async def test_a_confirmation_that_was_passed_over_stays_so(keep, agent):
    await pass_over(keep, agent, name="refund")
    with refused("NOT_WAITING"):
        await keep.say(ev.tool("form"))


async def test_a_late_result_does_not_abandon_an_approval(keep, agent):
    await pass_over(keep, agent)
    agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "confirm"}))
    await keep.say("U3")
    agent.script, late = echo, ev.tool("form", "red")
    with refused("ANSWER_REQUIRED"):
        await keep.say(late)
    await keep.say(late, resume=[{"interruptId": "i", "status": "resolved"}])
    assert agent.inputs[-1]["threadId"] == agent.inputs[-2]["threadId"]
    await keep.say(late)
    assert agent.shown[2]["content"] == "red"
