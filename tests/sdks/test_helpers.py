"""The helpers that all three SDKs have, and those that only Python's has."""

import asyncio
import inspect
from datetime import UTC, datetime

import pytest
from ag_ui.core import UserMessage

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.attachments import inline, photo, showing
from tests.support.programs import ROOT
from tests.support.proxy import proxy_to
from tests.support.waiting import until
from threadkeep.client import AsyncClient, Conflict, RunFailed, Status, Thread
from threadkeep.settings import address
from threadkeep.v1.threads_pb2 import RUN_STATUS_FAILED

FAILING = [ev.STARTED, *ev.text("a", "half"), ev.event("RUN_ERROR", message="No.", code="E")]


def script(run_input):
    said = run_input["messages"][-1]["content"]
    if run_input.get("resume"):
        return ev.run(*ev.text("a", f"approved: {run_input['resume'][0]['payload']['approved']}"))
    if isinstance(said, list):
        return ev.run(*ev.text("a", f"{said[0]['text']} and {len(said) - 1} more"))
    aside = ev.text("s", "not this", subagentRunId="sub")
    started = ev.event("SUBAGENT_STARTED", subagentRunId="sub", name="helper")
    finished = ev.event("SUBAGENT_FINISHED", subagentRunId="sub")
    return {
        "two": ev.run(*ev.text("a", "one"), started, *aside, finished, *ev.text("b", "two")),
        "fail": FAILING,
        "ask": [ev.STARTED, ev.interrupted({"id": "i", "reason": "approval"})],
    }.get(said) or echo(run_input)


@pytest.fixture
async def client(keep):
    async with AsyncClient(keep.grpc_address) as opened:
        yield opened


@pytest.mark.parametrize(
    ("language", "program"),
    [("python", "helpers.py"), ("typescript", "helpers.mjs"), ("go", "helpers/main.go")],
)
async def test_each_language_has_the_same_helpers(keep, agent, sdk, language, program):
    agent.script = script
    await keep.say(showing("picture", photo(1)), forwardedProps={"userId": "ann"})
    server = keep.url.removeprefix("http://") if language == "typescript" else keep.grpc_address
    source = (ROOT / "tests/sdks/programs" / program).read_text()
    assert (await (await sdk(language))(source, server)).splitlines() == [
        *("re: hi", "re: unread", r'["one", "\n\ntwo"]', "E", "WAITING", "approved: True"),
        *("half", "E", "edited and 1 more", "edited and 1 more", "picture", "2"),
    ]
    assert agent.inputs[-1]["messages"][-1]["content"][1]["source"] == inline(photo(1))


async def test_a_message_is_sent_even_if_nothing_is_awaited(keep, agent):
    async with AsyncClient(keep.grpc_address) as client:
        client.thread("t").send("hi")
    await until(lambda: agent.inputs)


async def test_a_refusal_is_raised_by_send_and_a_request_id_joins(keep, agent, client):
    _, call = await mid_text(keep, agent, runId="r1")
    with pytest.raises(Conflict):
        await client.thread("t").send("too soon")
    await call.finish(ev.end("a"))
    await client.thread("t").wait()
    assert [await client.thread("t").ask("hi", request_id="r2") for _ in "12"] == ["re: hi"] * 2
    assert len(agent.inputs) == 2


async def test_a_failure_is_raised_by_send_and_follow_and_its_status_has_a_name(agent, client):
    agent.plays(*FAILING)
    thread, kinds = client.thread("t"), []

    async def read(events):
        async for event in events:
            kinds.append(event.WhichOneof("kind"))

    for events in (thread.send("hi"), thread.follow()):
        with pytest.raises(RunFailed, match="No") as caught:
            await read(events)
        assert caught.value.reason == "E"
    assert kinds[-4:] == ["run_error", "run_started", "messages_snapshot", "run_finished"]
    statuses = [(await thread.get()).status, (await anext(thread.runs())).status]
    assert [f"{each}" for each in statuses] == ["failed"] * 2
    assert statuses == ["failed", RUN_STATUS_FAILED] == [Status.FAILED] * 2
    await read(client.thread("new").follow())


async def test_it_takes_ag_ui_dicts_and_models(agent, client):
    thread, time = client.thread("t"), datetime(2020, 1, 2, tzinfo=UTC)
    given = [UserMessage(id="U0", content="model"), {"role": "assistant", "content": "dict"}]
    assert await thread.add_messages(given, author="sam", time=time) == 2
    await thread.ask(input={"messages": [ev.user("U1")], "forwardedProps": {"k": [1]}})
    assert (ev.contents(agent.shown), agent.inputs[0]["forwardedProps"]["k"]) == (
        ["model", "dict", "U1"],
        [1],
    )
    first = await thread.message("U0")
    assert (first.author, first.create_time.ToDatetime(UTC)) == ("sam", time)
    await thread.set_feedback("U0", -1)
    assert [each.message_id async for each in client.admin.feedback(rating=-1)] == ["U0"]
    assert (await thread.update(metadata={"k": 1}, archived=True)).metadata == {"k": 1}
    assert [t.thread_id async for t in client.threads(metadata={"k": 1}, archived=True)] == ["t"]


async def test_a_wait_outlasts_the_timeout_and_a_cut(keep, agent):
    _, call = await mid_text(keep, agent)
    async with (
        proxy_to(address(keep.grpc_address)) as proxy,
        AsyncClient(f"127.0.0.1:{proxy.port}", timeout=1) as client,
    ):
        waiting = asyncio.ensure_future(client.thread("t").wait())
        assert not (await asyncio.wait([waiting], timeout=1.5))[0]
        proxy.cut()
        await call.finish(ev.end("a"))
        assert (await waiting).text == "partial"


async def test_a_stream_says_when_it_starts_over_and_text_is_not_repeated(spawn, agent):
    first, restarts = await spawn("--flush-interval", "1h"), []
    async with (
        proxy_to(address(first.grpc_address)) as proxy,
        AsyncClient(f"127.0.0.1:{proxy.port}") as client,
    ):
        agent.by_hand()
        events = await client.thread("t").send(
            "hi", request_id="r", on_restart=lambda: restarts.append(1)
        )
        text = client.thread("t").send("hi", request_id="r").text()
        await (await agent.next_call()).send(ev.STARTED, ev.start("a"), ev.delta("a", "lost"))
        assert await anext(text) == "lost"
        while not (await anext(events)).HasField("text_message_content"):
            pass
        await first.kill()
        proxy.lead_to(address((await spawn()).grpc_address))
        with pytest.raises(RunFailed):
            [event async for event in events]
        with pytest.raises(RunFailed):
            await anext(text)
    assert restarts == [1]


def test_methods_are_plain_functions_with_signatures():
    assert inspect.isfunction(Thread.ask)
    assert "request_id" in inspect.signature(Thread.send).parameters
    assert Thread.send.__doc__
