"""The sidecar while no instance dies."""

import asyncio
import signal

import aiohttp
import psutil
import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import echo, serving, sse
from tests.support.programs import free_port
from tests.support.sidecar import sidecar_for
from tests.support.waiting import until
from threadkeep.agents.tether import TICKET
from threadkeep.limits import MIB

NOWHERE = ["127.0.0.1:1"]


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


def post(http, sidecar, ticket="a.ticket"):
    body = {"runId": "r", "messages": [ev.user("U")]}
    return http.post(sidecar.url, json=body, headers={TICKET: ticket} if ticket else {})


async def test_a_conversation_with_a_stop_needs_no_handover(site, agent):
    [keep] = await site.open(1, "--agent-header", "X-Key: for the agent")
    viewer, call = await site.mid_text()
    await keep.CancelRun()
    await asyncio.wait_for(call.hung_up.wait(), 3)
    assert (await viewer.rest())[-1]["outcome"] == {"type": "cancelled"}
    agent.script = echo
    await keep.say("U2")
    assert ev.contents(agent.shown) == ["U1", "one ", "U2"]
    assert agent.headers[-1]["X-Key"] == "for the agent"

    site.sidecar.child.terminate()
    assert await site.sidecar.child.wait() == 0
    assert (await keep.metric("threadkeep_handovers_total"), site.sidecar.log) == (0, "")


async def test_an_agents_refusal_fails_the_run_as_it_would_without(site, agent):
    [keep] = await site.open(1, "--agent-retry", "300ms")
    agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "approval"}))
    await keep.say("U1")
    answer = [{"interruptId": "i", "status": "resolved"}]

    async def refuse(status):
        async def handler(_):
            return web.Response(status=status)

        agent.handler = handler
        return (await keep.say(resume=answer))[-1]

    assert "429" in (await refuse(429))["message"]
    assert len(agent.inputs) > 2
    # The agent had not begun, so the question can still be answered.
    agent.inputs.clear()
    assert ((await refuse(500))["code"], len(agent.inputs)) == ("AGENT_HTTP_ERROR", 1)


async def test_it_lets_its_runs_finish_on_sigterm(site, http):
    await site.open(1)
    viewer, call = await site.mid_text()
    site.sidecar.child.send_signal(signal.SIGTERM)

    async def is_draining():
        async with http.get(f"{site.sidecar.url}healthz") as response:
            return response.status == 503

    await until(is_draining)
    async with post(http, site.sidecar) as response:
        assert (response.status, response.headers["Retry-After"]) == (503, "0")
    await call.finish(ev.end("a-U1"))
    assert (await viewer.rest())[-1]["type"] == "RUN_FINISHED"
    assert await site.sidecar.child.wait() == 0


async def test_it_hangs_up_if_no_instance_answers_and_starts_no_run_twice(agent, http):
    agent.by_hand()
    async with sidecar_for(agent.url, NOWHERE, "--reattach-timeout", "100ms") as sidecar:
        async with post(http, sidecar):
            call = await agent.next_call()
        await asyncio.wait_for(call.hung_up.wait(), 10)
        await until(lambda: "dropped" in sidecar.log)
        async with post(http, sidecar) as response:
            assert (response.status, len(agent.inputs)) == (409, 1)
        assert "a.ticket" not in sidecar.log


async def test_with_no_ticket_it_only_relays(agent, http):
    agent.by_hand()
    async with sidecar_for(agent.url, NOWHERE) as sidecar:
        async with post(http, sidecar, "") as response:
            await (call := await agent.next_call()).send(ev.STARTED)
            assert await response.content.readuntil(b"\n\n") == sse(ev.STARTED)
        await asyncio.wait_for(call.hung_up.wait(), 3)


async def test_its_memory_does_not_grow_with_what_nobody_reads(agent, http):
    agent.by_hand()
    async with sidecar_for(agent.url, NOWHERE) as sidecar, post(http, sidecar):
        call, memory = await agent.next_call(), psutil.Process(sidecar.child.pid).memory_info
        before = memory().rss
        for _ in range(200):
            await call.response.write(b"x" * MIB)
        assert memory().rss - before < 30 * MIB


async def test_sidecars_behind_one_url_are_each_reached_at_their_own(spawn, agent):
    """The load balancer sends whatever follows the run's request astray."""
    port, grpc = free_port(), f"127.0.0.1:{free_port()}"
    flags = "--advertise", f"http://127.0.0.1:{port}/"

    async def balancer(request):
        assert request.method == "POST"
        response, data = web.StreamResponse(), await request.read()
        async with (
            aiohttp.ClientSession() as http,
            http.post(sidecar.url, data=data, headers=request.headers) as answer,
        ):
            response.headers.update(answer.headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async with (
        sidecar_for(agent.url, [grpc], *flags, port=port) as sidecar,
        serving(balancer) as url,
    ):
        keep = await spawn("--agent", url, "--grpc", grpc)
        agent.by_hand()
        stream, call = await keep.start("U1"), await agent.next_call()
        await call.send(ev.STARTED, *ev.text("a", "one"))
        await stream.until_said("one")
        await keep.CancelRun()
        await asyncio.wait_for(call.hung_up.wait(), 3)
        assert sidecar.log == ""


async def test_it_names_what_it_lacks():
    with pytest.raises(AssertionError, match="--agent and --server are both required"):
        async with sidecar_for("http://127.0.0.1:1/", []):
            pass
