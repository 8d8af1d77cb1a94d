"""The AI SDK example's page in headless Chromium, through Threadkeep and straight to its route.

Without Threadkeep, the page loads its messages as ready-made JSON from memory.
"""

import asyncio
import json
import time
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

from aiohttp import web

from tests.bench import report
from tests.stacks.ai_sdk.building import HERE, vite
from tests.support.agent import serving, sse
from tests.support.browser import chromium
from tests.support.programs import free_port

MESSAGES, RATE, SECONDS = 1_000, 1_000, 3
PROSE = "A thread is a tree of runs with one head, and a rollback moves only that head. " * 6
_PAGE = '<!doctype html><main id="app"></main><script type="module" src="page.mjs"></script>'
_ROWS = (
    f"Load and draw {MESSAGES:,} messages (ms)",
    "The page's CPU time for that (ms)",
    f"{RATE:,} tokens a second for {SECONDS} s: from Send to the last one drawn (ms)",
    "The page's CPU time for those (ms)",
)


class Route:
    """The app's own server, which has the page too."""

    def __init__(self, script):
        self.script, self.stored = script, b"[]"

    async def handle(self, request):
        if request.path == "/index.html":
            return web.Response(text=_PAGE, content_type="text/html")
        if request.path == "/page.mjs":
            return web.FileResponse(self.script)
        if request.method == "GET" and request.path.endswith("/stream"):
            return web.Response(status=204)
        if request.method == "GET":
            body = self.stored if request.path.endswith("/long") else b"[]"
            return web.Response(body=body)
        asked = (await request.json())["messages"][-1]["parts"][0]["text"]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(sse({"type": "start-step"}, {"type": "text-start", "id": "0"}))
        words = cycle(f"{word} " for word in PROSE.split())
        tokens = [*islice(words, RATE * SECONDS), "Over."] if asked == "fast" else [PROSE + asked]
        began = time.monotonic()
        for number, token in enumerate(tokens):
            await asyncio.sleep(began + number / RATE - time.monotonic())
            await response.write(sse({"type": "text-delta", "id": "0", "delta": token}))
        await response.write_eof(sse({"type": "text-end", "id": "0"}, {"type": "finish"}))
        return response


async def measure(lab, options):
    site, folder = free_port(), Path(lab.folder())
    route = Route(folder / "bench-page.mjs")
    origin = f"http://127.0.0.1:{site}"
    lab.agent = f"ai-sdk:{origin}/chat"
    keep = await lab.launch(lab.database(), "--cors-origin", origin)
    await vite(folder, "--config", HERE / "vite.config.js", PAGE=str(HERE / "bench-page.js"))
    await lab.stack.enter_async_context(serving(route.handle, site))
    route.stored = await converse(keep)

    ways, figures = (
        {"ours": {"url": keep.url}, "bare": {"api": f"{origin}/chat"}},
        defaultdict(list),
    )
    async with chromium() as browser:
        # The first round warms up, and the two take turns at going first.
        for number in range(3 * options.rounds + 1):
            for way in sorted(ways, reverse=number % 2 == 1):
                found = await visit(browser, origin, ways[way], f"fast-{number}")
                for row, value in zip(_ROWS, found, strict=True) if number else ():
                    figures[row, way].append(value)
    columns = {row: (figures[row, "ours"], figures[row, "bare"]) for row in _ROWS}
    report.table(
        ["", "Through Threadkeep", "Without", "Ratio"],
        [
            [row, *map(report.spread, (*both, report.ratios(*both)))]
            for row, both in columns.items()
        ],
    )


async def converse(keep):
    """Make the long thread, and give the same messages as JSON."""
    messages = []
    for number in range(MESSAGES // 2):
        await keep.say(asked := f"Question {number}.", threadId="long")
        answer = [{"type": "step-start"}, {"type": "text", "text": PROSE + asked, "state": "done"}]
        messages += [
            {"id": f"u{number}", "role": "user", "parts": [{"type": "text", "text": asked}]},
            {"id": f"a{number}", "role": "assistant", "parts": answer},
        ]
    return json.dumps(messages).encode()


async def visit(browser, origin, way, chat_id):
    async with await browser.new_context() as profile:
        page = await profile.new_page()
        await page.goto(f"{origin}/index.html")
        await asyncio.sleep(1)  # Chromium is still busy with the new window itself.
        last = f"head. Question {MESSAGES // 2 - 1}."
        loading = await timed(page, "openChat", way | {"id": "long", "text": last})

        await page.reload()
        await page.evaluate("openChat", way | {"id": chat_id})
        await page.get_by_role("textbox").fill("fast")
        return *loading, *await timed(page, "send", "Over.")


async def timed(page, function, argument):
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable")
    before = await cpu(devtools)
    return await page.evaluate(function, argument), await cpu(devtools) - before


async def cpu(devtools):
    metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
    return next(each["value"] for each in metrics if each["name"] == "ProcessTime") * 1000
