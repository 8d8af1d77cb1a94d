"""Whatever an agent does, its run ends with a cause and the thread goes on."""

import asyncio

import pytest
from ag_ui import core
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import echo, sse
from tests.support.programs import free_port
from threadkeep import limits
from threadkeep.agents import demo

PART = [ev.STARTED, ev.start("a"), ev.delta("a", "partial")]


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


def answering(**response):
    async def handler(request):
        return web.Response(**response)

    return handler


async def expect_failure(keep, stream, code, named, kept=()):
    ending = (await stream.rest())[-1]
    assert (ending["type"], ending["code"]) == ("RUN_ERROR", code)
    assert named in ending["message"]
    [run] = (await keep.ListRuns()).runs
    assert (run.error_code, run.error_message) == (code, ending["message"])
    history = await keep.history()
    assert ev.texts(history) == ["U1", *kept]
    assert history[-1]["type"] == "RUN_FINISHED"
    return ending["message"]


async def test_an_unreachable_agent(host):
    port = free_port()
    keep = await host(agent=[f"http://user:secret@127.0.0.1:{port}/"], agent_retry=0)
    message = await expect_failure(keep, await keep.start("U1"), "AGENT_UNREACHABLE", "refused")
    assert "secret" not in message
    assert str(port) not in message


@pytest.mark.parametrize(
    ("response", "code", "named"),
    [
        ({"status": 422, "text": "the system prompt"}, "AGENT_HTTP_ERROR", "HTTP 422"),
        ({"status": 503}, "AGENT_HTTP_ERROR", "HTTP 503 Service Unavailable"),
        (
            {"status": 307, "headers": {"Location": "http://127.0.0.1:1/"}},
            "AGENT_HTTP_ERROR",
            "307",
        ),
        ({"text": "<html>", "content_type": "text/html"}, "AGENT_NOT_SSE", "text/html"),
        (
            {"text": "data: <html>\n\n", "content_type": "text/event-stream"},
            "AGENT_VIOLATION",
            "not JSON",
        ),
    ],
)
async def test_an_agent_that_answers_otherwise(keep, agent, response, code, named):
    agent.handler = answering(**response)
    assert "prompt" not in await expect_failure(keep, await keep.start("U1"), code, named)


async def test_a_redirect_to_add_a_slash_is_followed_and_cookies_are_not_kept(host, agent):
    async def handler(request):
        if request.path == "/run":
            return web.Response(status=307, headers={"Location": "/run/", "Set-Cookie": "user=1"})
        return web.Response(body=sse(*echo(agent.inputs[-1])), content_type="text/event-stream")

    agent.handler = handler
    keep = await host(agent=[agent.url.replace("127.0.0.1", "localhost") + "run"])
    assert ev.said(await keep.say("U1")) == "re: U1"
    assert "cookie" not in agent.headers[-1]


@pytest.mark.parametrize("how", ["ends", "resets"])
async def test_a_stream_that_breaks_off(keep, agent, how):
    agent.by_hand()
    stream = await keep.start("U1")
    call = await agent.next_call()
    await call.send(*PART)
    await stream.until_said("partial")
    call.close() if how == "ends" else call.request.transport.abort()
    await expect_failure(keep, stream, "AGENT_BROKE_OFF", "agent", ["partial"])


@pytest.mark.parametrize(
    ("option", "code"), [("idle_timeout", "AGENT_SILENT"), ("run_timeout", "RUN_TIMEOUT")]
)
async def test_an_agent_that_takes_too_long(host, agent, option, code):
    keep = await host(**{option: 0.5})
    agent.by_hand()
    stream = await keep.start("U1")
    call = await agent.next_call()
    await call.send(*PART)
    await expect_failure(keep, stream, code, "0.5 s", ["partial"])
    await call.hung_up.wait()


HUGE = "x" * (limits.MESSAGE_BYTES // 2)


@pytest.mark.parametrize(
    ("events", "code", "named"),
    [
        ([ev.delta("b", "x")], "AGENT_VIOLATION", "TEXT_MESSAGE_CONTENT: text message 'b'"),
        ([ev.FINISHED], "AGENT_VIOLATION", "RUN_FINISHED came while text message 'a'"),
        ([ev.STARTED], "AGENT_VIOLATION", "RUN_STARTED came while"),
        ([ev.end("a"), ev.FINISHED, ev.start("b")], "AGENT_VIOLATION", "after RUN_FINISHED"),
        ([ev.event("RUN_ERROR", message="No quota.", code="QUOTA")], "QUOTA", "No quota."),
        (
            [ev.end("a"), ev.FINISHED, ev.event("RUN_ERROR", message="Late.", code="L")],
            "L",
            "Late.",
        ),
        ([ev.result("c", HUGE * 2)], "LIMIT_EXCEEDED", "TOOL_CALL_RESULT"),
        ([ev.set_state(f"/{n}", HUGE) for n in range(2)], "LIMIT_EXCEEDED", "The state"),
        (
            [ev.end("a", metadata={"x": HUGE}), ev.start("a", metadata={"y": HUGE})],
            "LIMIT_EXCEEDED",
            "'a'",
        ),
        (
            [ev.event("CUSTOM", name="on_interrupt", value=HUGE)] * 2,
            "LIMIT_EXCEEDED",
            "on_interrupt",
        ),
        ([ev.delta("a", HUGE * 2)], "LIMIT_EXCEEDED", "8 MiB"),
    ],
)
async def test_no_poisoned_thread(host, agent, events, code, named):
    keep = await host(context_kib=0)
    agent.plays(*PART, *events)
    await expect_failure(keep, await keep.start("U1"), code, named, ["partial"])
    agent.script = echo
    assert ev.said(await keep.say("U2")) == "re: U2"
    assert ev.contents(agent.shown) == ["U1", "partial", "U2"]


async def test_an_agent_that_keeps_its_stream_open_after_finishing(keep, agent):
    agent.by_hand()
    stream = await keep.start("U1", runId=ev.STARTED["runId"])
    await (await agent.next_call()).send(
        *ev.run(*ev.text("a", "one")), *ev.run(*ev.text("b", "two"))
    )
    assert ev.kinds(await stream.rest()).count("RUN_FINISHED") == 1
    assert await keep.contents() == ["U1", "one", "two"]


async def test_an_agent_in_process_may_yield_models_and_is_cancelled_by_stop(host):
    cancelled = asyncio.Event()

    async def agent(run_input):
        yield core.RunStartedEvent(thread_id=run_input["threadId"], run_id=run_input["runId"])
        yield core.TextMessageChunkEvent(message_id="a", delta="from ")
        yield {"type": core.EventType.TEXT_MESSAGE_CHUNK, "delta": "Python"}
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    keep = await host(agent=[agent])
    await (await keep.start("U1")).until_said("from Python")
    await keep.cancel()
    assert cancelled.is_set()
    assert await keep.contents() == ["U1", "from Python"]


async def test_an_agent_in_process_that_raises(host):
    async def agent(run_input):
        for event in PART:
            yield event
        raise KeyError("a secret")

    keep = await host(agent=[agent])
    message = await expect_failure(
        keep, await keep.start("U1"), "AGENT_CRASHED", "KeyError", ["partial"]
    )
    assert "secret" not in message


async def test_the_demo_agent_says_what_it_is(host, oracle, monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS_PER_WORD", 0)
    keep = await host(agent=[])
    messages = (await oracle.client().run(keep.url, ev.user("U1", "two words")))["messages"]
    assert [m["role"] for m in messages] == ["user", "reasoning", "assistant", "tool", "assistant"]
    assert "demo agent" in messages[-1]["content"]
    assert "2 words" in messages[-1]["content"]
