"""What AG-UI 1.0 lets an agent send, though few do: the unknown, reopened calls and replays."""

import asyncio
import json

import pytest
from google.protobuf import json_format

from tests.support import events as ev
from tests.support.events import event
from tests.support.oracle import VERSIONS
from threadkeep.api.handlers import mapping
from threadkeep.runs import listener
from threadkeep.v1 import events_pb2

TEXT, HOLOGRAM = {"type": "text", "text": "seen"}, {"type": "hologram", "depth": 3}
FROM_A_BEAM = {"type": "image", "source": {"type": "beam", "value": "b"}}
MERGE, ADD = {"op": "merge", "path": "/b"}, {"op": "add", "path": "/a", "value": 1}
ACTIVITY = {"messageId": "x", "activityType": "plan"}
SUBAGENT = {"subagentRunId": "s"}
FUTURE = event("TELEMETRY", level=1)


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def run_as(run_id, *events, ending=ev.FINISHED):
    ids = {"runId": run_id}
    return [ev.STARTED | ids, *events, ending | ids if ending["type"] == "RUN_FINISHED" else ending]


async def connect_run(keep, thread_id):
    request = json.dumps({"threadId": thread_id, "input": {"messages": [ev.user("U")]}})
    return [
        mapping.event_to_json(json_format.ParseDict(each, events_pb2.Event()))
        async for _, data in keep.connect_stream("/threadkeep.v1.RunService/Run", request.encode())
        for each in json.loads(data).get("events", [])
    ]


UNKNOWN = {
    "outcome": [ev.STARTED, *ev.text("a", "x"), ev.FINISHED | {"outcome": {"type": "paused"}}],
    "subagent's outcome": ev.run(
        event("SUBAGENT_STARTED", name="n", **SUBAGENT),
        event("SUBAGENT_FINISHED", outcome={"type": "paused"}, **SUBAGENT),
    ),
    "parts of a result": ev.run(*ev.call("c", "{}"), ev.result("c", [HOLOGRAM, TEXT, FROM_A_BEAM])),
    "snapshot": ev.run(
        ev.snapshot(
            ev.user("U"),
            {"id": "n", "role": "narrator", "content": "x"},
            ev.caller("m", "c"),
            ev.tool("c", [HOLOGRAM, TEXT]),
        )
    ),
    "state patch": ev.run(event("STATE_DELTA", delta=[MERGE, ADD])),
    "activity patch": ev.run(
        event("ACTIVITY_SNAPSHOT", content={}, **ACTIVITY),
        event("ACTIVITY_DELTA", patch=[MERGE, ADD], **ACTIVITY),
    ),
    "events outside the run": [FUTURE, *ev.run(*ev.text("a", "x")), FUTURE],
}


@pytest.mark.parametrize("events", UNKNOWN.values(), ids=UNKNOWN)
async def test_the_unknown_is_left_out_as_the_client_does(keep, agent, oracle, caplog, events):
    agent.plays(*events)
    direct = await oracle.client().run(agent.url, ev.user("U"))
    for result in (
        await oracle.client().run(keep.url, ev.user("U")),
        await oracle.client().run(f"{keep.url}/history"),
    ):
        assert (result["messages"], result["state"]) == (direct["messages"], direct["state"])
        assert (result["ending"]["type"], result["ending"].get("outcome")) == ("RUN_FINISHED", None)
    assert "which AG-UI 1.0 does not have" in caplog.text

    over_sse = await keep.say("U", threadId="sse")
    over_grpc = await keep.Run(thread_id="grpc", input={"messages": [ev.user("U")]}).rest()
    assert over_sse[1:-1] == over_grpc[1:-1] == (await connect_run(keep, "connect"))[1:-1]
    assert over_grpc[-1]["type"] == "RUN_FINISHED"


async def test_an_unknown_role_or_subtype_is_left_out(keep, agent):
    agent.plays(
        *ev.run(
            *ev.text("a", "one", role="narrator"),
            event("TEXT_MESSAGE_CHUNK", messageId="b", role="narrator", delta="two"),
            event("REASONING_ENCRYPTED_VALUE", subtype="part", entityId="a", encryptedValue="e"),
            ev.result("c") | {"role": "oracle"},
        )
    )
    await keep.say("U")
    expected = [ev.user("U"), ev.assistant("a", "one"), ev.assistant("b", "two"), ev.tool("c")]
    assert await keep.messages() == expected


@pytest.mark.parametrize(
    "malformed",
    [
        ev.FINISHED | {"outcome": [{"type": "paused"}]},
        ev.FINISHED | {"outcome": {"type": 7}},
        ev.start("a", role=7),
        ev.result("c", [{"text": "no type"}]),
        ev.result("c", [{"type": "image", "source": "url"}]),
        ev.snapshot({"id": "n", "content": "no role"}),
        event("STATE_DELTA", delta=[{"path": "/a"}]),
    ],
)
async def test_a_malformed_tag_is_not_taken_for_an_unknown_one(keep, agent, malformed):
    agent.plays(*ev.run(malformed))
    ending = (await keep.say("U"))[-1]
    assert ending["code"] == "AGENT_VIOLATION"
    assert f": {malformed['type']}: " in ending["message"]


async def test_the_version_is_declared_and_never_echoed(keep, agent, caplog):
    agent.plays(ev.STARTED | {"protocolVersion": "1.7"}, ev.FINISHED)
    streams = [
        await keep.say("U1", protocolVersion="1.4"),
        await keep.say("U2", protocolVersion=None),
        await keep.Run(input={"messages": [ev.user("U3")]}).rest(),
        await connect_run(keep, "other"),
        await keep.history(),
        await keep.Snapshot().rest(),
    ]
    assert [stream[0]["protocolVersion"] for stream in streams] == ["1.0"] * 6
    assert [each["protocolVersion"] for each in agent.inputs] == ["1.0"] * 4
    assert "the agent speaks AG-UI '1.7'" in caplog.text


async def test_a_failed_patch_is_logged_once_and_not_quoted(keep, agent, caplog):
    unfit = [ADD, {"op": "replace", "path": "/hush/hush", "value": "hush"}]
    agent.plays(
        *ev.run(
            ev.state({"kept": "hush"}),
            event("STATE_DELTA", delta=unfit),
            event("ACTIVITY_DELTA", patch=unfit, **ACTIVITY),
            event("ACTIVITY_SNAPSHOT", content={"kept": "hush"}, **ACTIVITY),
            event("ACTIVITY_DELTA", patch=unfit, **ACTIVITY),
        )
    )
    for _ in range(2):  # The second replays the run's log.
        await keep.say("U", runId="r")
    assert await keep.state() == {"kept": "hush"}
    assert [record.getMessage() for record in caplog.records if record.levelname == "WARNING"] == [
        "skipped the agent's STATE_DELTA: operation 2 (replace) does not fit",
        "skipped the agent's ACTIVITY_DELTA: no activity message has its id",
        "skipped the agent's ACTIVITY_DELTA: operation 2 (replace) does not fit",
    ]


def chunk(call_id, text, **fields):
    return event("TOOL_CALL_CHUNK", toolCallId=call_id, delta=text, **fields)


NAMED, IN_M = {"toolCallName": "search"}, {"parentMessageId": "m"}
WHOLE = {"c": '{"a":{}}', "d": "[2]"}
REOPENED = {
    "chunks": (
        [
            *(chunk(name, text, **NAMED, **IN_M) for name, text in (("c", ""), ("d", "["))),
            *(chunk(name, text, **NAMED, **IN_M) for name, text in (("c", '{"a":{}'), ("d", "2]"))),
            chunk("c", "}", **NAMED, **IN_M),
        ],
        WHOLE,
    ),
    "chunks that name their tool once": (
        [
            chunk("c", '{"a"', **NAMED),
            chunk("d", "[", **NAMED),
            chunk("c", ":{}}"),
            chunk("d", "2]"),
        ],
        WHOLE,
    ),
    "around state": (
        [*ev.call("c", '{"a":'), ev.set_state("/a", 1), *ev.call("c", "{}}"), *ev.call("d", "[2]")],
        WHOLE,
    ),
    "around a snapshot": (
        [
            *ev.call("c", '{"a":', **IN_M),
            ev.snapshot(ev.user("U"), ev.caller("m", "c", '{"a":')),
            *ev.call("c", "{}}", **IN_M),
        ],
        {"c": '{"a":{}}'},
    ),
    "plain text": ([*ev.call("c", "one "), *ev.call("c", "two")], {"c": "one two"}),
    "announced twice": ([*ev.call("c", "{}"), *ev.call("c", "{", "}"), *ev.call("c")], {"c": "{}"}),
    "never finished": (
        [*ev.call("c", "{"), ev.result("c"), *ev.call("d", "[")],
        {"c": "{", "d": "["},
    ),
    "another tool": (
        [*ev.call("c", "{"), *ev.call("c", "[]", name="x")],
        {"c": "{", "c~tk1": "[]"},
    ),
}


def arguments(messages):
    return {c["id"]: c["function"]["arguments"] for m in messages for c in m.get("toolCalls", [])}


@pytest.mark.parametrize(("events", "expected"), REOPENED.values(), ids=REOPENED)
async def test_a_reopened_call_is_one_call(keep, agent, oracle, events, expected):
    agent.plays(*ev.run(*events))
    for version in [*VERSIONS, "legacy"]:
        live = await oracle.client(version, version).run(keep.url, ev.user("U"))
        loaded = await oracle.client(version, version).run(f"{keep.url}/history")
        assert live["ending"]["type"] == "RUN_FINISHED", live["ending"]
        assert arguments(live["messages"]) == expected
        assert loaded["messages"] == live["messages"]


async def test_a_viewer_joins_between_the_parts_of_a_reopened_call(keep, agent, oracle):
    agent.by_hand()
    stream = await keep.start("U")
    call = await agent.next_call()
    opener, delta, closer = ev.call("c", '{"a":')
    await call.send(ev.STARTED, opener, delta, closer | {"metadata": {"x": 1}}, ev.state({"n": 1}))
    await stream.until("STATE_SNAPSHOT")
    runs = [oracle.client(version).start(f"{keep.url}/history") for version in VERSIONS]
    await asyncio.gather(*(run.joined.wait() for run in runs))
    await call.finish(opener | {"metadata": {"y": 2}}, delta | {"delta": "1}"}, closer)
    for run in runs:
        [held] = (await run.result())["messages"][-1]["toolCalls"]
        assert (held["function"]["arguments"], held["metadata"]) == ('{"a":1}', {"x": 1, "y": 2})
    assert "MESSAGES_SNAPSHOT" not in ev.kinds(await stream.rest())


OLD_ENDINGS = {
    "finished": ev.FINISHED,
    "failed": event("RUN_ERROR", message="Long ago."),
    "interrupted": ev.interrupted({"id": "i", "reason": "approval"}),
}


@pytest.mark.parametrize("ending", OLD_ENDINGS.values(), ids=OLD_ENDINGS)
@pytest.mark.parametrize("old_id", ["r1", "from before"])
async def test_replayed_runs_do_not_end_the_requested_one(
    keep, agent, oracle, monkeypatch, ending, old_id
):
    monkeypatch.setattr(listener, "_LAST_WORD", 0.01)
    agent.plays(*run_as("r1", *ev.text("a1", "one")))
    client = oracle.client()
    await client.run(keep.url, ev.user("U1"), runId="r1")

    agent.by_hand()
    run = client.start(keep.url, ev.user("U2"), runId="r2")
    call = await agent.next_call()
    restated = [ev.snapshot(*call.input["messages"]), ev.state({"n": [1]})]
    if ending["type"] == "RUN_ERROR":
        restated.append(event("STEP_STARTED", stepName="left open"))
    await call.send(*run_as(old_id, *restated, ending=ending))
    await asyncio.sleep(0.1)  # Longer than the requested run's last word is waited for.
    await call.send(*run_as("r2", ev.set_state("/n/-", 2), *ev.text("a2", "two")))
    for result in (await run.result(), await oracle.client().run(f"{keep.url}/history")):
        assert ev.contents(result["messages"]) == ["U1", "one", "U2", "two"]
        assert (result["state"], result["interrupts"]) == ({"n": [1, 2]}, [])
        assert result["ending"]["type"] == "RUN_FINISHED"


async def test_a_run_that_is_streamed_again_doubles_nothing(keep, agent):
    question = event("CUSTOM", name="on_interrupt", value="Sure?")
    first = run_as("r1", *ev.text("a1", "one"), *ev.call("c", "{}"), ev.result("c"))
    agent.plays(*first)
    await keep.say("U1", runId="r1")
    agent.plays(*first[:-1], question, first[-1], *run_as("r2", *ev.text("a2", "two")))
    events = await keep.say("U2", runId="r2")
    assert (ev.said(events), "CUSTOM" in ev.kinds(events)) == ("two", False)
    assert ev.ids(await keep.messages()) == ["U1", "a1", "c", "c-result", "U2", "a2"]


async def test_an_agent_that_goes_on_under_an_earlier_runs_id_loses_nothing(keep, agent):
    for number, text in enumerate(["one", "two"], 1):
        agent.plays(*run_as("r1", *ev.text(f"a{number}", text), ev.set_state(f"/{text}", 1)))
        events = await keep.say(f"U{number}", runId=f"r{number}")
        assert (ev.said(events), events[-1]["type"]) == (text, "RUN_FINISHED")
    assert await keep.state() == {"one": 1, "two": 1}


@pytest.mark.parametrize(
    "after", [[], [ev.FINISHED], [FUTURE], [ev.start(7)], [OLD_ENDINGS["failed"]]]
)
async def test_an_error_stands_unless_another_run_follows(keep, agent, after):
    agent.plays(ev.STARTED, event("RUN_ERROR", message="No quota."), *after)
    assert (await keep.say("U"))[-1]["message"] == "No quota."
