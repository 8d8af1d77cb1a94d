"""Whole deployments: a real framework behind the sidecar, and instances behind nginx."""

import asyncio
import os
import sys

from aiohttp import web

from tests.support import events as ev
from tests.support.agent import serving, sse
from tests.support.client import Client
from tests.support.completions import chunk
from tests.support.programs import ROOT, free_port, is_listening, require
from tests.support.sidecar import Resuming, sidecar_for
from tests.support.waiting import until

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/errors;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  {shipped}
}}
"""


async def test_langgraph_keeps_its_run_and_its_memory(site):
    asked, was_killed = [], asyncio.Event()

    async def completions(request):
        asked.append(ev.contents((await request.json())["messages"]))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        said = f"A{len(asked)}"
        await response.write(sse(chunk(role="assistant", content=said) | {"id": said}))
        if len(asked) == 2:
            await was_killed.wait()
        rest = (each | {"id": said} for each in (chunk(content=" whole"), chunk("stop")))
        await response.write_eof(sse(*rest) + b"data: [DONE]\n\n")
        return response

    async with serving(completions) as url:
        port = free_port()
        settings = {"OPENAI_BASE_URL": f"{url}v1", "OPENAI_API_KEY": "none", "OPENAI_MODEL": "m"}
        example = await asyncio.create_subprocess_exec(
            sys.executable,
            ROOT / "examples/langgraph_agent.py",
            env=os.environ | settings | {"PORT": str(port)},
        )
        try:
            first, second = await site.open(2, agent_url=f"http://127.0.0.1:{port}/")
            await until(lambda: is_listening(port), 60)
            await first.say("U1")
            viewer = await site.send("U2").until_said("A2")
            await first.kill()
            await until(lambda: second.metric("threadkeep_handovers_total"))
            was_killed.set()
            assert (ev.said(await viewer.rest()), viewer.restarts) == ("A2 whole", 0)
            await second.say("U3")
        finally:
            example.kill()
            await example.wait()
    conversation = ["U1", "A1 whole", "U2", "A2 whole", "U3"]
    assert (len(asked), asked[-1][1:]) == (3, conversation)
    assert await second.contents() == [*conversation, "A3 whole"]


async def test_a_rolling_restart_behind_nginx(spawn, agent, tmp_path):
    """Nine long runs go on throughout, and a new one starts while each instance drains."""
    shipped, ports = (ROOT / "deploy/nginx.conf").read_text(), {}
    for port in (8080, 8081, 8082, 8083, 50051, 50061, 50062, 50063):
        ports[port] = f"127.0.0.1:{free_port()}"
        shipped = shipped.replace(f"127.0.0.1:{port}", ports[port])
    (config := tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, shipped=shipped))
    nginx = await asyncio.create_subprocess_exec(require("nginx"), "-e", "stderr", "-c", config)
    front = Client(ports[8080], ports[50051])

    def start(n):
        own = ["--http", ports[8081 + n], "--grpc", ports[50061 + n], "--shutdown-grace", "1s"]
        return spawn("--agent", sidecar.url, *own, machine=str(n))

    async def say(word):
        for viewer, call in runs:
            await call.send(ev.delta("a", word))
            await viewer.until_said(word)

    try:
        async with sidecar_for(agent.url, [ports[50051]]) as sidecar:
            instances, runs = await asyncio.gather(*map(start, range(3))), []
            echo = agent.script
            agent.by_hand()
            for n in range(9):
                viewer = Resuming([front], thread_id=f"t{n}", text="U", request_id="r")
                runs.append((viewer, await agent.next_call()))
                await runs[-1][1].send(ev.STARTED, ev.start("a"))
            agent.script = echo
            for n, instance in enumerate(instances):
                await say(f"before {n}, ")
                leaving = asyncio.create_task(instance.terminate())
                for turn in range(3):
                    assert ev.said(await front.say("U", threadId=f"new {n} {turn}")) == "re: U"
                assert await leaving == 0
                await start(n)
            for viewer, call in runs:
                await call.finish(ev.end("a"))
                said = ev.said(await viewer.rest())
                assert (said, viewer.restarts) == ("before 0, before 1, before 2, ", 0)
                assert viewer.events[-1]["type"] == "RUN_FINISHED"
            assert len(agent.inputs) == 18
    finally:
        await front.close()
        nginx.kill()
        await nginx.wait()
