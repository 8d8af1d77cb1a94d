"""Answers are checked before they are sent, and a run that ends on its own calls waits."""

import json

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import echo, serving
from tests.support.client import refused, shows
from tests.support.tokens import AUTH, signed
from threadkeep.v1.threads_pb2 import RUN_STATUS_SUCCEEDED, RUN_STATUS_WAITING

SCHEMA = {
    "type": "object",
    "properties": {"approved": {"$ref": "#/$defs/yes"}, "mail": {"format": "email"}},
    "required": ["approved"],
    "$defs": {"yes": {"type": "boolean"}},
}
REVIEW = {
    "action_requests": [{"name": "pay", "args": {}}, {"name": "mail", "args": {}}],
    "review_configs": [
        {"action_name": "pay", "allowed_decisions": ["approve", "reject"]},
        {"action_name": "mail", "allowed_decisions": ["approve", "edit", "respond"]},
    ],
}
APPROVE = {"type": "approve"}
EDIT = {"type": "edit", "edited_action": {"name": "mail", "args": {"to": "ann"}}}
BAD_DECISIONS = [
    {"approved": True},
    {"decisions": [APPROVE]},
    {"decisions": [APPROVE] * 3},
    {"decisions": [EDIT, APPROVE]},
    {"decisions": [APPROVE, {"type": "edit"}]},
    {"decisions": [APPROVE, {"type": "respond"}]},
    {"decisions": ["approve", "approve"]},
]
CONFIRMED = ev.tool("c", '{"accepted": true}', "yes")


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def resolved(payload):
    return [{"interruptId": "i", "status": "resolved", "payload": payload}]


async def ask(keep, agent, run_id="asker", resume=(), **fields):
    agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "confirm"} | fields))
    await keep.say("U1", runId=run_id, resume=resume)
    agent.script = echo


async def test_a_payload_that_does_not_fit_leaves_the_wait_standing(keep, agent):
    await ask(keep, agent, responseSchema=SCHEMA)
    for payload, naming in [
        (None, "resume[0].payload: null is not"),
        ({}, '"approved" is a required'),
        ({"approved": "yes"}, "resume[0].payload.approved"),
        ("x" * 10**5, 'not of type "object"'),
    ]:
        with refused("INVALID_ARGUMENT", 400, naming):
            await keep.say(resume=resolved(payload))
    with refused("INVALID_ARGUMENT", "INVALID_ARGUMENT"):
        await keep.Run(input={"resume": resolved(1)}).rest()
    with refused("INVALID_ARGUMENT", naming="command.resume"):
        await keep.say(forwardedProps={"command": {"resume": "yes"}})
    assert len(agent.inputs) == 1
    await keep.say(resume=resolved({"approved": False, "mail": "none", "big": 10**30}))
    assert agent.inputs[0]["threadId"] == agent.inputs[1]["threadId"]


async def test_a_schema_that_cannot_be_used_blocks_nothing_and_fetches_nothing(keep, agent):
    fetched = []

    async def handler(request):
        fetched.append(request)
        return web.json_response({"type": "string"})

    async with serving(handler) as url:
        for schema in ({"$ref": url}, {"$schema": url}, {"type": "yes"}, {"$ref": "#"}):
            await ask(keep, agent, run_id=str(schema), responseSchema=schema)
            assert ev.said(await keep.say(resume=resolved(1))) == "re: U1"
    assert not fetched


async def test_decisions_must_fit_langchain_s_request(keep, agent):
    await ask(keep, agent, metadata={"langgraph": {"raw": REVIEW}})
    for payload in BAD_DECISIONS:
        with refused("INVALID_ARGUMENT"):
            await keep.say(resume=resolved(payload))
    await keep.say(resume=resolved({"decisions": [{"type": "reject"}, EDIT]}))
    assert len(agent.inputs) == 2


@pytest.mark.parametrize("wrap", [lambda each: each, json.dumps, lambda each: {"a" * 32: each}])
async def test_so_must_those_in_a_command(keep, agent, wrap):
    agent.plays(*ev.run(ev.event("CUSTOM", name="on_interrupt", value=json.dumps(REVIEW))))
    await keep.say("U1")
    for payload in BAD_DECISIONS:
        with refused("INVALID_ARGUMENT"):
            await keep.say(forwardedProps={"command": {"resume": wrap(payload)}})
    await keep.say(forwardedProps={"command": {"resume": wrap({"decisions": [APPROVE] * 2})}})
    assert len(agent.inputs) == 2


async def test_a_stale_answer_does_not_hit_a_later_question_with_its_id(keep, agent):
    await ask(keep, agent, "first")
    await ask(keep, agent, "second", resume=resolved(True))
    with refused("NOT_WAITING", 409, "'first'"):
        await keep.say(resume=resolved(True), parentRunId="first")
    await keep.say(resume=resolved(True), parentRunId="second")
    await ask(keep, agent, "third")
    await keep.say(resume=resolved(True), parentRunId="a run of another thread")
    assert len(agent.inputs) == 5


async def test_an_end_user_confirms_a_call_and_its_real_result_is_kept(host, agent, oracle):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    client = oracle.client(headers=keep.headers)
    agent.plays(*ev.run(*ev.text("m", "Sure?"), *ev.call("c", "{}", parentMessageId="m")))
    await client.run(keep.url, ev.user("U1"))
    await keep.enqueue("U2")
    assert (await keep.thread()).status == RUN_STATUS_WAITING
    assert (await keep.ListQueue()).held
    assert (await keep.history())[-1]["outcome"]["pendingToolCallIds"] == ["c"]

    again = ev.run(*ev.call("c", "{}", parentMessageId="new"), ev.result("c"), *ev.text("a", "OK"))
    agent.script = lambda run_input: again if len(agent.inputs) == 2 else echo(run_input)
    held = (await client.run(keep.url, CONFIRMED))["messages"]
    assert agent.shown[-1] == CONFIRMED
    await shows(keep, "U1", "Sure?", "done", "OK", "U2", "re: U2")
    assert held == (await keep.messages())[:4]
    assert ev.contents(agent.shown) == ["U1", "Sure?", "done", "OK", "U2"]
    assert len({each["threadId"] for each in agent.inputs}) == 1


@pytest.mark.parametrize(
    ("events", "arguments", "waits"),
    [
        ([*ev.call("c", "[1]"), *ev.text("a", "OK")], ["[1]"], False),
        ([*ev.call("c", "[2]"), ev.result("c")], ["[2]"], False),
        ([*ev.call("c", "[2]")], ["[1]", "[2]"], True),
        ([*ev.call("c", "[1]"), ev.result("c"), *ev.call("c", "[1]")], ["[1]", "[1]"], True),
    ],
)
async def test_a_confirmed_call_s_id_may_come_again(keep, agent, oracle, events, arguments, waits):
    client = oracle.client()
    agent.plays(*ev.run(*ev.call("c", "[1]")))
    await client.run(keep.url, ev.user("U1"))
    agent.plays(*ev.run(*events))
    held = (await client.run(keep.url, CONFIRMED))["messages"]
    assert held == await keep.messages()
    assert [c["function"]["arguments"] for m in held for c in m.get("toolCalls", [])] == arguments
    assert ((await keep.thread()).status == RUN_STATUS_WAITING) == waits


async def test_calls_that_the_agent_went_on_from_are_no_wait(keep, agent):
    agent.plays(*ev.run(*ev.call("c", "{}"), *ev.text("a", "Found it.")))
    await keep.say("U1")
    assert (await keep.thread()).status == RUN_STATUS_SUCCEEDED


@pytest.mark.parametrize(
    "ending",
    [
        [ev.interrupted({"id": "i", "reason": "tool_call", "toolCallId": "c"})],
        [ev.event("CUSTOM", name="on_interrupt", value="Sure?"), ev.FINISHED],
    ],
)
async def test_an_end_user_cannot_stand_in_for_a_tool_behind_a_question(host, agent, ending):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    agent.plays(ev.STARTED, *ev.call("c", "{}"), *ending)
    await keep.say("U1")
    with refused("NOT_WAITING"):
        await keep.say(ev.tool("c", "forged"))
