"""Each example as a user runs it, against an OpenAI-compatible endpoint on loopback."""

import asyncio
import os
import sys

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import echo, serving, sse
from tests.support.completions import chunk
from tests.support.programs import ROOT, free_port, is_listening
from tests.support.waiting import until
from tests.support.webhooks import SECRET


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.mark.parametrize("script", ["pydantic_ai_agent.py", "langgraph_agent.py"])
async def test_a_refresh_in_mid_answer(spawn, oracle, script):
    refreshed = asyncio.Event()

    async def completions(request):
        assert (request.path, (await request.json())["model"]) == ("/v1/chat/completions", "m")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(sse(chunk(role="assistant", content="Before, ")))
        await refreshed.wait()
        await response.write_eof(
            sse(chunk(content="and after."), chunk("stop")) + b"data: [DONE]\n\n"
        )
        return response

    async with serving(completions) as url:
        port = free_port()
        settings = {"OPENAI_BASE_URL": f"{url}v1", "OPENAI_API_KEY": "none", "OPENAI_MODEL": "m"}
        example = await asyncio.create_subprocess_exec(
            sys.executable,
            ROOT / "examples" / script,
            env=os.environ | settings | {"PORT": str(port)},
        )
        try:
            keep = await spawn("--agent", f"http://127.0.0.1:{port}/")
            await until(lambda: is_listening(port), 60)
            (await (await keep.start("U1")).until_said("Before")).drop()
            rejoined = oracle.client().start(f"{keep.url}/history")
            await rejoined.joined.wait()
            refreshed.set()
            assert ev.contents((await rejoined.result())["messages"]) == [
                "U1",
                "Before, and after.",
            ]
        finally:
            example.kill()
            await example.wait()


async def test_the_bot_returns_at_once_and_posts_each_answer(spawn, agent):
    posted, refusals = {}, [503]

    async def platform(request):
        if refusals:
            return web.Response(status=refusals.pop())
        posted[request.headers["Idempotency-Key"]] = await request.json()
        return web.Response()

    bot_url = f"http://127.0.0.1:{(port := free_port())}"
    keep = await spawn("--webhook", f"{bot_url}/webhook", "--webhook-secret", SECRET)
    async with serving(platform) as url:
        settings = {"THREADKEEP_SERVER": keep.grpc_address, "THREADKEEP_WEBHOOK_SECRET": SECRET}
        bot = await asyncio.create_subprocess_exec(
            sys.executable,
            ROOT / "examples/chat_bot.py",
            env=os.environ | settings | {"PLATFORM_URL": url, "PORT": str(port)},
        )
        try:
            await until(lambda: is_listening(port), 60)
            agent.by_hand()
            for name in ("1", "2", "2"):
                event = {"id": name, "channel": "general", "text": f"U{name}"}
                async with keep.session.post(f"{bot_url}/events", json=event) as response:
                    assert response.status == 200
            async with keep.session.post(f"{bot_url}/webhook", json={}) as response:
                assert response.status == 401
            call = await agent.next_call()
            agent.script = echo
            await call.send(ev.STARTED, ev.event("RUN_ERROR", message="No."))
            call.close()
            await until(lambda: len(posted) == 2)
        finally:
            bot.kill()
            await bot.wait()
    texts = sorted(each["text"] for each in posted.values())
    assert (texts, len(agent.inputs)) == (["Sorry, something went wrong.", "re: U2"], 2)
