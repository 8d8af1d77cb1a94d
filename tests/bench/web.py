"""The web chat in headless Chromium: opening a long thread, and keeping up with a fast answer."""

import asyncio
import re
import time
from collections import defaultdict
from itertools import cycle, islice

from playwright.async_api import expect

from tests.bench import report
from tests.support import events as ev
from tests.support.agent import ScriptedAgent, serving
from tests.support.browser import Chat, chromium

MESSAGES, RATE, SECONDS = 10_000, 1_000, 10
SENTENCE = "A thread is a **tree of runs** with one head, and `Rollback` moves only that head. "
LINE = "total = sum(len(run.events) for run in thread.runs if run.is_live)\n"
PROSE = f"## Notes\n\n{SENTENCE * 4}\n\n- {SENTENCE}\n- {SENTENCE}\n\n```python\n{LINE * 3}```\n\n"
# What each answer opens with, and then repeats.
ANSWERS = {
    "Markdown": ("", PROSE),
    "one code block": ("```python\n", LINE),
    "one paragraph": ("", "A thread is a tree of runs with one head. "),
}

# Gives the page's clock once a frame with this text at the end of the conversation has been drawn.
PAINTED = """text => new Promise(resolve => {
    const look = () => {
        const last = [...document.querySelectorAll("article")].at(-1);
        const isShown = last?.textContent.endsWith(text)
            && last.getBoundingClientRect().bottom <= innerHeight;
        if (isShown) setTimeout(() => resolve(performance.now()));
        else requestAnimationFrame(look);
    };
    requestAnimationFrame(look);
})"""
# Gives the time of each frame in which the answer grew.
GROWTH = """() => {
    const times = [], changes = { subtree: true, characterData: true, childList: true };
    new MutationObserver(() => {
        const frame = document.timeline.currentTime;
        if (frame !== times.at(-1)) times.push(frame);
    }).observe(document.querySelector(".rows"), changes);
    return times;
}"""


async def measure(lab, options):
    agent, figures = ScriptedAgent(), defaultdict(list)
    lab.agent = await lab.stack.enter_async_context(serving(agent.handle))
    keep = await lab.launch(lab.database())
    async with chromium() as browser:
        for number in range(options.rounds):
            async with await browser.new_context() as profile:
                chat = Chat(await profile.new_page())
                found = await opening(keep, agent, chat, f"long-{number}")
                for name in ANSWERS:
                    found |= await streaming(agent, chat, name)
            for row, value in found.items():
                figures[row].append(value)
    report.listing(figures)


async def opening(keep, agent, chat, thread_id):
    turns = (
        (ev.user(f"Question {n}"), ev.assistant(f"a{n}", PROSE)) for n in range(MESSAGES // 2 - 1)
    )
    agent.plays(*ev.run(*ev.text("a", PROSE, "The end.")))
    await keep.say(*(message for turn in turns for message in turn), "last", threadId=thread_id)

    page = chat.page
    await asyncio.sleep(2)  # Chromium is still busy with the new window itself.
    await page.add_init_script(f"window.opened = ({PAINTED})('The end.')")
    await page.goto(f"{keep.url}/#thread={thread_id}")
    loaded = await page.evaluate("window.opened")
    await page.get_by_role("link", name="New chat").click()
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    began = await page.evaluate("document.querySelector('.thread a').click(), performance.now()")
    return {
        f"Open {MESSAGES:,} messages, from the address with nothing cached (ms)": loaded,
        "The same, from the thread list (ms)": await page.evaluate(PAINTED, "The end.") - began,
        "Message nodes in the page": await page.locator("article").count(),
    }


async def streaming(agent, chat, name):
    first, repeated = ANSWERS[name]
    tokens = list(islice(cycle(re.findall(r"\S+\s*", repeated)), RATE * SECONDS))
    agent.by_hand()
    await chat.send(name)
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", f"{first}Go. "))
    await expect(chat.messages.last).to_contain_text("Go.")
    growth = await chat.page.evaluate_handle(GROWTH)
    began = time.monotonic()
    for number, token in enumerate([*tokens, "Over."]):
        await asyncio.sleep(began + number / RATE - time.monotonic())
        await call.send(ev.delta("a", token))
    await chat.page.evaluate(PAINTED, "Over.")
    taken, times = time.monotonic() - began, await growth.json_value()
    await call.finish(ev.end("a"))
    await expect(chat.button("Stop")).to_be_hidden()
    return {
        f"{RATE:,} tokens a second, {name}: frames a second": len(times) / taken,
        f"{RATE:,} tokens a second, {name}: last token shown after (ms)": (taken - SECONDS) * 1000,
    }
