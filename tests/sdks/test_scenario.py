"""One scenario in each language, against two instances behind a proxy that cuts at random."""

import asyncio
import random
from contextlib import suppress
from itertools import count

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import sse
from tests.support.programs import ROOT
from tests.support.proxy import proxy_to
from tests.support.sdks import CLIENTS, aimed_at, samples
from tests.support.tokens import SECRET, signed
from threadkeep.settings import address

PROGRAMS = ROOT / "tests/sdks/programs"
LONG = [f"{n}é," for n in range(300)]
# One event too large for a response, which comes in fragments.
LARGE = ev.event("CUSTOM", name="large", value="x" * 4_000_000)


async def counting(request):
    text = (await request.json())["messages"][-1]["content"]
    tokens = {"long": LONG, "endless": (f"{n}," for n in count())}.get(text, [f"re: {text}"])
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write(sse(ev.STARTED, *[LARGE] * (text == "long"), ev.start(f"re {text}")))
        for token in tokens:
            await asyncio.gather(
                response.write(sse(ev.delta(f"re {text}", token))), asyncio.sleep(0.01)
            )
        await response.write_eof(sse(ev.end(f"re {text}"), ev.FINISHED))
    return response


@pytest.mark.parametrize(
    ("language", "program", "kind"),
    [
        ("python", "scenario.py", "blocking"),
        ("python", "scenario.py", "async"),
        ("typescript", "scenario.mjs", "connect"),
        ("typescript", "scenario.mjs", "agent"),
        ("go", "scenario/main.go", ""),
    ],
)
@pytest.mark.slow
async def test_text_is_received_exactly_once(spawn, agent, sdk, language, program, kind):
    run, agent.handler = await sdk(language), counting
    flags = ["--jwt-secret", SECRET, "--flush-interval", "10ms"]
    pair = await asyncio.gather(spawn(*flags), spawn(*flags, machine="two"))
    ports = [
        p.url.removeprefix("http://") if language == "typescript" else p.grpc_address for p in pair
    ]
    pair[0].headers, chance = signed("ann"), random.Random(1)
    async with proxy_to(*map(address, ports)) as proxy:
        # Large replies are cut less, or the large event would never get through.
        proxy.cut_after = lambda size: (
            chance.randrange(size) if chance.random() < (0.1 if size < 5000 else 0.005) else None
        )
        token = pair[0].headers["Authorization"].split()[1]
        said = await run((PROGRAMS / program).read_text(), f"127.0.0.1:{proxy.port}", token, kind)
    stored = [each.message.content for each in (await pair[0].ListMessages()).messages]
    assert said.splitlines() == ["".join(LONG), stored[3], "re: queued", "ITEM_NOT_FOUND"]
    assert (
        stored[::2]
        == [each["messages"][-1]["content"] for each in agent.inputs]
        == ["long", "endless", "queued"]
    )
    assert await pair[0].contents() == ["long", "".join(LONG), "queued", "re: queued"]
    assert proxy.cuts >= 5


@pytest.mark.parametrize(
    ("language", "fence"), [("python", "python"), ("typescript", "js"), ("go", "go")]
)
async def test_the_readme_examples(keep, sdk, language, fence):
    run = await sdk(language)
    said = [
        await run(aimed_at(keep, each)) for each in samples(CLIENTS / language / "README.md", fence)
    ]
    assert {text.strip() for text in said} == {"re: hi"}
