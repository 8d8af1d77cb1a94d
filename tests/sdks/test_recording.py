"""Each SDK records a run across a crash, one that is stopped, and one that fails."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import serving, sse
from tests.support.client import shows
from tests.support.completions import chunk
from tests.support.programs import ROOT, output
from tests.support.proxy import proxy_to
from tests.support.sdks import aimed_at
from tests.support.tokens import SERVICE_KEY, bearer

PROGRAMS = Path(__file__).parent / "programs"


@pytest.mark.parametrize(
    ("language", "program", "kind"),
    [
        ("python", "record.py", "blocking"),
        ("python", "record.py", "async"),
        ("typescript", "record.mjs", ""),
        ("go", "record/main.go", ""),
    ],
)
async def test_a_backend_records_runs(spawn, sdk, language, program, kind):
    flags = "--agent", "none", "--service-key", SERVICE_KEY
    first, second = await asyncio.gather(spawn(*flags), spawn(*flags, machine="two"))
    second.headers = bearer(SERVICE_KEY)
    ports = [("127.0.0.1", int(each.grpc_address.rpartition(":")[2])) for each in (first, second)]

    async def printed():
        return (await backend.stdout.readline()).decode().strip()

    def write(*words):
        backend.stdin.write("".join(f"{word}\n" for word in words).encode())

    async with proxy_to(ports[0]) as balancer:
        arguments = f"127.0.0.1:{balancer.port}", SERVICE_KEY, kind
        backend = await (await sdk(language)).start((PROGRAMS / program).read_text(), *arguments)
        try:
            assert await printed() == "1"
            write("one")
            await shows(second, "U1", "one")
            await first.kill()
            write("two")
            balancer.lead_to(ports[1])
            await shows(second, "U1", "onetwo")
            write("three", "")
            assert (await printed(), await printed()) == ("SUCCEEDED", "3")

            write("partial")
            await shows(second, "U1", "onetwothree", "U2", "partial")
            await second.CancelRun()
            write("")
            assert (await printed(), await printed()) == ("STOPPED", "5")

            write("kept", "fail")
            assert await printed() == "RAISED"
        finally:
            backend.stdin.close()
            assert await backend.wait() == 0
    assert (await second.contents())[-4:] == ["U2", "partial", "U3", "kept"]
    failed = (await second.ListRuns()).runs[0]
    assert (failed.error_code, "secret" in failed.error_message) == ("AGENT_CRASHED", False)


async def test_the_example_hangs_up_on_its_model_when_it_is_stopped(host):
    keep, asked, hung_up = await host(agent=["none"]), [], asyncio.Event()

    async def completions(request):
        asked.append(ev.contents((await request.json())["messages"]))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(sse(chunk(role="assistant", content=f"A{len(asked)}")))
        try:
            while len(asked) == 2:
                await asyncio.sleep(0.02)
                await response.write(sse(chunk(content="")))
        except asyncio.CancelledError, ConnectionError:
            hung_up.set()
        return response

    async with serving(completions) as url:
        settings = {"OPENAI_BASE_URL": f"{url}v1", "OPENAI_API_KEY": "none", "OPENAI_MODEL": "m"}
        source = aimed_at(keep, (ROOT / "examples/recording_backend.py").read_text())

        def ask(text):
            return output(sys.executable, "-c", source, "t", text, env=os.environ | settings)

        await ask("U1")
        second = asyncio.create_task(ask("U2"))
        await shows(keep, "U1", "A1", "U2", "A2")
        await keep.CancelRun()
        await asyncio.gather(second, hung_up.wait())
    assert asked == [["U1"], ["U1", "A1", "U2"]]
