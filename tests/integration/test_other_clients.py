"""Clients other than the current npm one: newer ones, 0.0.59, and the official .NET client."""

import json

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import refused
from tests.support.tokens import SECRET, signed
from threadkeep.api.handlers import mapping
from threadkeep.v1.messages_pb2 import RunAgentInput
from threadkeep.v1.run_service_pb2 import RunRequest

TEXT, HOLOGRAM = {"type": "text", "text": "seen"}, {"type": "hologram", "depth": 3}
FROM_A_BEAM = {"type": "image", "source": {"type": "beam", "value": "b"}}
PICTURE = {"type": "image", "source": {"type": "url", "value": "https://example.com/a.png"}}
UPLOADED = {"type": "document", "source": {"type": "file", "value": "f1", "mimeType": "text/csv"}}
NARRATION = {"id": "n", "role": "narrator", "content": "hush"}
TOOLS = [{"name": "search", "description": "", "parameters": {}}]
QUESTION = {"id": "i", "reason": "tool_call", "toolCallId": "c"}
YES = [{"interruptId": "i", "status": "resolved", "payload": {"approved": True}}]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture(params=["backend", "end user"])
async def keep(request, host):
    if request.param == "backend":
        return await host()
    keep = await host(jwt_secret=SECRET)
    keep.headers = signed("ann")
    return keep


@pytest.fixture(params=["sse", "grpc", "connect"])
def send(request, keep):
    async def over_connect(run_input):
        fields = mapping.to_fields(run_input, RunAgentInput.DESCRIPTOR)
        payload = RunRequest(thread_id="t", input=fields).SerializeToString()
        path = "/threadkeep.v1.RunService/Run"
        *_, (_, end) = [each async for each in keep.connect_stream(path, payload, "proto")]
        assert "error" not in json.loads(end)

    return {
        "sse": lambda run_input: keep.say(*run_input.pop("messages"), **run_input),
        "grpc": lambda run_input: keep.Run(input=run_input).rest(),
        "connect": over_connect,
    }[request.param]


async def test_the_unknown_is_left_out_of_a_request(keep, agent, send, caplog):
    asked = ev.user("U1", [HOLOGRAM, TEXT, FROM_A_BEAM])
    for _ in range(2):  # The second is a regeneration, and no edit.
        await send({"messages": [NARRATION, asked, NARRATION | {"id": "m"}]})
        assert agent.shown == [ev.user("U1", [TEXT])]
    assert len(await keep.messages()) == 2
    assert "hush" not in json.dumps(await keep.history())
    assert "the content part 'hologram'" in caplog.text


async def test_an_unknown_role_alone_starts_nothing(keep, agent):
    await keep.say("U1")
    for earlier in ([], await keep.messages()):
        with refused("INVALID_ARGUMENT", 400, f"messages[{len(earlier)}].role"):
            await keep.say(*earlier, NARRATION)
    assert len(agent.inputs) == 1


async def test_a_mistyped_role_or_part_is_refused_and_not_left_out(keep, agent):
    typos = [
        *(ev.user("U1") | {"role": role} for role in ("System", " user", "user.", "\uff55ser")),
        ev.user("U1", [TEXT | {"type": "Text"}]),
        ev.user("U1", [PICTURE | {"source": {"type": "URL", "value": "https://example.com"}}]),
    ]
    for typo in typos:
        with refused("INVALID_ARGUMENT", 400, "messages[0]"):
            await keep.say(typo, "U2")
    assert agent.inputs == []


async def test_forwarded_props_may_be_any_json(keep, agent, send):
    values = ["text", ["a", {"b": None}], [], 0, False]
    for number, props in enumerate(values):
        await send({"messages": [ev.user(f"U{number}")], "forwardedProps": props})
    assert json.dumps([each["forwardedProps"] for each in agent.inputs]) == json.dumps(values)
    assert len(await keep.messages({"forwardedProps": "text"})) == 2 * len(values)


async def test_forwarded_props_that_are_no_object_wait_in_the_queue(host, agent):
    keep = await host(history_metadata=True)
    _, call = await mid_text(keep, agent)
    queued = await keep.start("U2", if_busy="enqueue", forwardedProps=["a"], runId="r")
    await call.finish(ev.end("a"))
    await queued.rest()
    assert agent.inputs[-1]["forwardedProps"] == ["a"]
    runs = ev.only("MESSAGES_SNAPSHOT", await keep.history())["rawEvent"]["runs"]
    assert runs["r"]["forwardedProps"] == ["a"]


async def test_client_0_0_59_loads_and_answers_a_frontend_call(keep, agent, oracle):
    waiting = ev.FINISHED | {"outcome": {"type": "success", "pendingToolCallIds": ["c"]}}
    agent.plays(ev.STARTED, *ev.call("c", "{}"), waiting)
    await oracle.client("legacy", headers=keep.headers).run(keep.url, ev.user("U"), tools=TOOLS)
    assert (await keep.history())[-1]["outcome"] == waiting["outcome"]
    client = oracle.client("legacy", headers=keep.headers)
    assert ev.ids((await client.run(f"{keep.url}/history"))["messages"]) == ["U", "c"]
    agent.script = echo
    await client.run(keep.url, ev.tool("c", "found"), tools=TOOLS)
    assert agent.shown[-1] == ev.tool("c", "found")


async def test_client_0_0_59_is_given_the_text_of_a_result_in_parts(keep, agent, oracle, caplog):
    parts = [TEXT, PICTURE, TEXT]
    agent.by_hand()
    sender = await keep.start(ev.user("U1", [TEXT, UPLOADED]))
    call = await agent.next_call()
    await call.send(ev.STARTED, *ev.call("c", "{}"), ev.result("c", parts))
    await sender.until("TOOL_CALL_RESULT")
    client = oracle.client("legacy", headers=keep.headers)
    joined = client.start(f"{keep.url}/history")
    await joined.joined.wait()
    restated = ev.snapshot(
        *agent.inputs[0]["messages"],
        ev.caller("c", "c"),
        ev.tool("c", parts),
        ev.assistant("a", "new"),
    )
    await call.finish(restated, *ev.call("d", "{}"), ev.result("d", parts))

    as_binary = {"type": "binary", "id": "f1", "mimeType": "text/csv"}
    expected = [[TEXT, as_binary], None, "seenseen", "new", None, "seenseen"]
    assert ev.contents((await joined.result())["messages"]) == expected
    loaded = await oracle.client("legacy", headers=keep.headers).run(f"{keep.url}/history")
    assert ev.contents(loaded["messages"]) == expected
    assert "the image in a tool's result" in caplog.text
    assert [e["content"] for e in await sender.rest() if e["type"] == "TOOL_CALL_RESULT"] == [
        parts
    ] * 2

    agent.script = echo
    await client.run(keep.url, ev.user("U2", [as_binary]))
    assert ev.contents(agent.shown)[:3] == [[TEXT, UPLOADED], None, parts]


# These requests are as AGUIChatClient and AsAGUIMessages, of the .NET SDK, make them.


def said(text):
    return {"id": "", "role": "user", "content": [{"type": "text", "text": text}]}


def answer(call_id, content="done"):
    return ev.tool(call_id, content, message_id=call_id)


def spoken(messages):
    return [m["content"][0]["text"] if m["role"] == "user" else m.get("content") for m in messages]


@pytest.mark.parametrize("parent", [{}, {"parentMessageId": "m"}])
async def test_dotnet_results_have_their_calls_ids(keep, agent, oracle, parent):
    agent.plays(*ev.run(*ev.call("c", "{}", **parent), *ev.call("d", "{}", **parent)))
    await keep.say(said("U1"), tools=TOOLS)
    held = [said("U1"), *(await keep.messages())[1:], answer("c", "C"), answer("d", "D")]
    agent.plays(*ev.run(*ev.call("e", "{}"), ev.result("e", "E")))
    for _ in range(2):  # The second is a retry.
        assert (await keep.say(*held, tools=TOOLS, runId="r"))[-1]["type"] == "RUN_FINISHED"
    assert len(agent.inputs) == 2
    assert [m["content"] for m in agent.shown if m["role"] == "tool"] == ["C", "D"]

    agent.plays(*ev.run(*ev.text("a", "A")))
    events = await keep.say(*held, ev.caller("e", "e"), answer("e", "E"), said("U2"))
    assert "MESSAGES_SNAPSHOT" not in ev.kinds(events)  # It is not taken to be behind.
    loaded = await oracle.client(headers=keep.headers).run(f"{keep.url}/history")
    assert [*filter(None, spoken(loaded["messages"]))] == ["U1", "C", "D", "E", "U2", "A"]
    assert len(set(ev.ids(agent.shown))) == len(agent.shown)


async def test_dotnet_brings_a_conversation_with_results(host, agent):
    keep = await host()
    await keep.say(said("U1"), ev.caller("c", "c"), answer("c"), ev.assistant("a", "A"), said("U2"))
    assert spoken(agent.shown) == ["U1", None, "done", "A", "U2"]


async def test_dotnet_resends_its_message_beside_each_answer(keep, agent):
    await keep.say(said("U1"), runId="r1")
    held = [said("U1"), (await keep.messages())[1], said("U2")]
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted(QUESTION))
    await keep.say(*held)
    agent.plays(
        ev.STARTED,
        ev.result("c"),
        *ev.call("d", "{}"),
        ev.interrupted(QUESTION | {"toolCallId": "d"}),
    )
    await keep.say(*held, resume=YES)
    assert (agent.inputs[-1]["resume"], spoken(agent.shown)[2:]) == (YES, ["U2", None])
    agent.plays(*ev.run(ev.result("d"), *ev.text("a", "A")))
    await keep.say(*held, resume=YES)
    assert spoken(await keep.messages())[2:] == ["U2", None, "done", None, "done", "A"]


async def test_dotnet_resends_messages_that_got_no_answer(keep, agent):
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No."))
    await keep.say(said("U1"))
    agent.plays(*ev.run(*ev.text("a", "A")))
    await keep.say(said("U1"), said("U2"))
    held = [said("U1"), said("U2"), ev.assistant("a", "A"), said("U3")]
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No."))
    await keep.say(*held)
    agent.plays(*ev.run(*ev.text("b", "B")))
    await keep.say(*held)
    assert spoken(await keep.messages()) == ["U1", "U2", "A", "U3", "B"]


async def test_the_same_words_without_an_id_may_be_said_again(keep, agent):
    held = []
    for name in "ab":
        agent.plays(*ev.run(*ev.text(name, "Sure?")))
        await keep.say(*held, said("yes"))
        held += [said("yes"), ev.assistant(name, "Sure?")]
    await keep.say(said("yes"))
    assert spoken(await keep.messages()) == ["yes", "Sure?"] * 3
