"""Each example as a user runs it, against an OpenAI-compatible endpoint on loopback."""

import asyncio
import os
import sys

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import serving, sse
from tests.support.completions import chunk
from tests.support.programs import ROOT, free_port, is_listening
from tests.support.waiting import until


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
