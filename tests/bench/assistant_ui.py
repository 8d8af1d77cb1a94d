"""assistant-ui in headless Chromium: our runtime through the server, against its own with none."""

import asyncio
import json
import time
from collections import defaultdict
from pathlib import Path

from playwright.async_api import expect

from tests.bench import report
from tests.stacks.assistant_ui.pages import build, serve_from
from tests.support import events as ev
from tests.support.agent import ScriptedAgent, serving
from tests.support.browser import chromium

MESSAGES, RATE = 1_000, 1_000
# The library's own runtime takes minutes over as many tokens in the long thread as in the new one.
TOKENS = {"that thread": 100, "a new thread": 3_000}
ANSWER = "A thread is a tree of runs with one head, and a rollback moves only that head. " * 5

# Gives the page's clock once a frame with this text at the end of the thread has been drawn.
PAINTED = """text => new Promise(resolve => {
    const articles = document.getElementsByTagName("article");
    const look = () => {
        if (articles[articles.length - 1]?.textContent.endsWith(text)) {
            setTimeout(() => resolve(performance.now()));
        } else requestAnimationFrame(look);
    };
    requestAnimationFrame(look);
})"""


async def measure(lab, options):
    agent, folder = ScriptedAgent(), await build(Path(lab.folder()))
    lab.agent = await lab.stack.enter_async_context(serving(agent.handle))
    keep = await lab.launch(lab.database())
    history = [
        message
        for n in range(MESSAGES // 2)
        for message in (ev.user(f"Question {n}"), ev.assistant(f"a{n}", f"{ANSWER}{n}."))
    ]
    (folder / "history.json").write_text(json.dumps(history))
    stock = f"{lab.agent}app/page.html?stock"
    figures = defaultdict(lambda: defaultdict(list))
    async with chromium() as browser:
        for number in range(options.rounds):
            added = [{"message": each} for each in history]
            await keep.AddMessages(thread_id=f"long-{number}", messages=added)
            ours = f"{keep.url}/app/page.html?thread="
            sides = {
                "stock": (f"{stock}&history=history.json", stock),
                "ours": (f"{ours}long-{number}", f"{ours}new-{number}"),
            }
            for side in sorted(sides, reverse=number % 2):
                async with await browser.new_context() as profile:
                    await serve_from(folder, profile)
                    found = await visit(await profile.new_page(), agent, *sides[side], history)
                for row, value in found.items():
                    figures[row][side].append(value)
    lines = [
        [
            row,
            *map(report.spread, (of["stock"], of["ours"], report.ratios(of["ours"], of["stock"]))),
        ]
        for row, of in figures.items()
    ]
    report.table(["", "Its own AG-UI runtime", "Threadkeep", "Ratio"], lines)


async def visit(page, agent, long_url, new_url, history):
    await asyncio.sleep(2)  # Chromium is still busy with the new window itself.
    await page.add_init_script(f"window.opened = ({PAINTED})({history[-1]['content']!r})")
    await page.goto(long_url, wait_until="commit")
    busy = await stopwatch(page)
    taken = await page.evaluate("opened")
    row = f"Load {MESSAGES:,} messages"
    found = {f"{row}: shown after (ms)": taken, f"{row}: page's CPU (ms)": await busy()}
    await expect(page.locator("article")).to_have_count(MESSAGES)
    found |= await streaming(page, agent, "that thread")
    await page.goto(new_url)
    return found | await streaming(page, agent, "a new thread")


async def stopwatch(page):
    """Gives what reads the CPU time of the page's main thread since it began, in milliseconds."""
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable")

    async def read():
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime") * 1000

    return read


async def streaming(page, agent, where):
    busy = await stopwatch(page)
    agent.by_hand()
    await page.wait_for_function("window.runtime")
    await page.evaluate("runtime.thread.append('Go')")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("fast"), ev.delta("fast", "Go."))
    await page.evaluate(PAINTED, "Go.")
    before, began = await busy(), time.monotonic()
    for number in range(TOKENS[where]):
        await asyncio.sleep(began + number / RATE - time.monotonic())
        await call.send(ev.delta("fast", " word"))
    await call.send(ev.delta("fast", " Over."))
    await page.evaluate(PAINTED, "Over.")
    taken, spent = time.monotonic() - began, await busy() - before
    await call.finish(ev.end("fast"))
    row = f"{TOKENS[where]:,} tokens at {RATE:,} a second, in {where}"
    return {f"{row}: all shown after (ms)": taken * 1000, f"{row}: page's CPU (ms)": spent}
