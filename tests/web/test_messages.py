"""How each kind of message is shown."""

import base64
import random
import time

import pytest
from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import echo, mid_text, serving

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
MARKUP = '<img src=x onerror="document.title=1"><b>bold<script>document.title=1'
MARKDOWN = """# Plan
Some **strong** text, `a &amp; b`, AT&amp;T and a [link][docs].

1. one
   - [x] nested

| Name | Size |
|---|--:|
| a | 1 |

```python
return "<b>"
```

[docs]: https://docs.invalid/?a=1&copy=2
"""


async def test_markdown_and_code(keep, agent, chat):
    agent.plays(*ev.run(*ev.text("a", *MARKDOWN)))
    await keep.say("**mine**")
    await chat.has_whole_answer()
    await expect(chat.messages.first).to_have_text("**mine**")
    answer = chat.messages.nth(1)
    await expect(answer.get_by_role("heading")).to_have_text("Plan")
    await expect(answer.locator("p")).to_have_text("Some strong text, a &amp; b, AT&T and a link.")
    await expect(answer.locator("strong")).to_have_text("strong")
    await expect(answer.get_by_role("link")).to_have_attribute(
        "href", "https://docs.invalid/?a=1&copy=2"
    )
    await expect(answer.locator("ol ul").get_by_role("checkbox")).to_be_checked()
    await expect(answer.get_by_role("cell")).to_have_text(["a", "1"])
    await expect(answer.locator("pre .hljs-keyword")).to_have_text("return")
    await chat.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await chat.page.clock.pause_at(time.time() + 3600)  # "Copied" shows only for a moment.
    await chat.click("Copy")
    await expect(chat.button("Copied")).to_be_visible()
    assert await chat.page.evaluate("navigator.clipboard.readText()") == 'return "<b>"'


async def test_a_long_answer_is_whole_while_it_grows_and_after(keep, agent, chat):
    words, lines = " ".join(map(str, range(3000))), "\n".join(map(str, range(3000)))
    _, call = await mid_text(keep, agent, words)
    answer = chat.messages.nth(1)
    await expect(answer.locator("p")).to_have_js_property("textContent", words)
    await call.send(ev.delta("a", f"\n\n```\n{lines}"))
    await expect(answer.locator("pre")).to_have_js_property("textContent", lines)
    await call.finish(
        ev.delta("a", "\n```\n\n[late][ref]\n\n[ref]: https://a.invalid"), ev.end("a")
    )
    await expect(answer.locator("p")).to_have_text([words, "late"])
    await expect(answer.locator("pre")).to_have_js_property("innerText", lines)


async def test_markdown_that_grew_bit_by_bit_is_as_if_it_had_come_whole(keep, agent, chat):
    steps = "".join(f"{n}. step\n\n" for n in range(1, 200))
    text = f"{MARKDOWN}\n" * 25 + f"{steps}The end."
    _, call = await mid_text(keep, agent, text[:7])
    for at in range(7, len(text), 61):
        await call.send(ev.delta("a", text[at : at + 61]))
        await chat.page.evaluate("new Promise(requestAnimationFrame)")
    await call.finish(ev.end("a"))

    async def drawn():
        await chat.has_whole_answer()
        answer = chat.messages.filter(has_text="The end.")
        await expect(answer.locator(".hljs-keyword")).to_have_count(25)
        await expect(answer.get_by_role("link")).to_have_count(25)
        await expect(answer.locator("ol").last.get_by_role("listitem")).to_have_count(199)
        return await answer.inner_text()

    grown = await drawn()
    await chat.page.reload()
    assert await drawn() == grown


async def test_markdown_nested_without_end_does_not_take_the_page_down(keep, agent, chat):
    agent.plays(*ev.run(*ev.text("a", ">" * 500, " deep"), *ev.text("b", ">" * 20_000, " deeper")))
    await keep.say("U1")
    await chat.shows("U1", "deep", "deeper")


async def test_reasoning_tool_calls_and_activity_open_on_a_click(keep, agent, chat):
    agent.by_hand()
    await keep.start("U1")
    call = await agent.next_call()
    await call.send(
        ev.STARTED, *ev.reasoning("r", "Hmm. " * 50, "The end."), *ev.call("c", '{"q":', "1}")
    )
    reasoning, tool = (chat.page.get_by_role("article", name=n) for n in ("Reasoning", "Tool call"))
    await expect(tool.get_by_label("Running")).to_be_visible()
    await expect(reasoning).not_to_contain_text("The end.")
    await reasoning.get_by_text("Reasoning").click()
    await expect(reasoning).to_contain_text("The end.")

    progress = ev.event("ACTIVITY_SNAPSHOT", messageId="p", activityType="plan", content={"n": 1})
    await call.finish(ev.result("c", "found it"), progress)
    await expect(chat.button("Stop")).to_be_hidden()
    await expect(reasoning).to_contain_text("The end.")
    await chat.page.reload()
    await chat.shows("U1", "Reasoning", "search", "plan")
    await expect(tool.get_by_label("Done")).to_be_visible()
    await tool.get_by_text("search").click()
    await expect(tool.locator("pre")).to_have_text(['{ "q": 1 }', "found it"])


async def test_an_agents_snapshot_replaces_its_own_output_as_it_streams(keep, agent, chat):
    await keep.say("U1")
    agent.by_hand()
    await keep.start("U2")
    call = await agent.next_call()
    await call.send(ev.STARTED, *ev.text("draft", "rough"))
    await chat.page.reload()
    await chat.shows("U1", "re: U1", "U2", "rough")
    await call.send(ev.snapshot(ev.user("U2"), ev.assistant("final", "polished")))
    await chat.shows("U1", "re: U1", "U2", "polished")


async def test_attachments_reach_the_agent_and_come_back_after_a_refresh(agent, chat):
    # More than a page of messages can hold.
    large = random.Random(0).randbytes(4_000_000)
    picture = {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PIXEL)}
    report = {"name": "report.pdf", "mimeType": "application/pdf", "buffer": large}
    picker = chat.page.locator("input[type=file]")
    agent.plays(*ev.run())
    await picker.set_input_files([picture, report])
    await expect(chat.button("Remove report.pdf")).to_be_visible()
    await picker.set_input_files(report | {"buffer": bytes(17_000_000)})
    await expect(chat.page.get_by_role("alert")).to_contain_text("up to 20 MB")
    await chat.send("look")
    await chat.send("next")
    await expect(chat.page.get_by_role("article", name="You", exact=True)).to_have_count(2)
    text, image, document = agent.inputs[0]["messages"][0]["content"]
    assert (text["text"], image["type"], image["source"]["value"]) == ("look", "image", PIXEL)
    assert document["metadata"] == {"filename": "report.pdf"}
    assert base64.b64decode(document["source"]["value"]) == large

    await chat.page.reload()
    await expect(chat.page.get_by_alt_text("dot.png")).to_have_js_property("naturalWidth", 1)
    async with chat.page.expect_download() as started:
        await chat.page.get_by_role("link", name="report.pdf").click()
    assert (await (await started.value).path()).read_bytes() == large


async def test_a_large_picture_is_shown_from_its_url_which_outlives_a_snapshot(agent, chat):
    # Bytes after its end make it large, and it is still a picture.
    data = base64.b64decode(PIXEL) + random.Random(0).randbytes(9_000_000)
    agent.plays(*ev.run(*ev.text("a", "seen")))
    picture = {"name": "large.png", "mimeType": "image/png", "buffer": data}
    await chat.page.locator("input[type=file]").set_input_files(picture)
    await expect(chat.button("Remove large.png")).to_be_visible()
    await chat.send("look")
    await expect(chat.page.get_by_text("seen", exact=True)).to_be_visible()
    assert base64.b64decode(agent.shown[0]["content"][1]["source"]["value"]) == data
    await chat.page.reload()
    shown = chat.page.get_by_alt_text("large.png")
    await expect(shown).to_have_js_property("naturalWidth", 1)
    assert "/attachments/" in (url := await shown.get_attribute("src"))
    agent.plays(*ev.run(ev.snapshot(ev.assistant("b", "restated"))))
    await chat.send("again")
    await expect(chat.page.get_by_text("restated", exact=True)).to_be_visible()
    assert await shown.get_attribute("src") == url


async def test_a_failure_is_kept_and_can_be_retried(keep, agent, chat):
    agent.plays(ev.STARTED, *ev.text("a", "half"), ev.event("RUN_ERROR", message="Out of luck"))
    await chat.send("U1")
    await chat.shows("U1", "half", "Out of luck")
    await chat.page.reload()
    agent.script = echo
    await chat.click("Retry")
    await chat.shows("Branch 2 of 2", "re: U1")
    await chat.has_whole_answer()
    assert await keep.contents() == ["U1", "re: U1"]
    await chat.click("Previous branch")
    await chat.shows("Branch 1 of 2", "half", "Out of luck")


async def test_markup_in_a_message_title_or_file_name_stays_text(host, agent, visit, tmp_path):
    keep = await host(workspace=str(tmp_path / "workspace"))
    said = f"{MARKUP}\n\nInline {MARKUP}\n\n[click](javascript:document.title=1)"
    agent.plays(*ev.run(*ev.call("c", MARKUP, name=MARKUP), *ev.text("a", said)))
    await keep.say(ev.user("U1", MARKUP))
    (tmp_path / "workspace/default/anonymous" / MARKUP).write_text(MARKUP)
    chat = await visit(f"{keep.url}/#thread=t")
    await chat.shows(MARKUP, MARKUP, f"Inline {MARKUP}")
    await chat.click("Files")
    await chat.files.get_by_text(MARKUP).click()
    await expect(chat.files.locator("pre")).to_have_text(MARKUP)
    await expect(chat.threads).to_have_text([MARKUP])
    await expect(chat.page).to_have_title(f"{MARKUP} · Threadkeep")
    await expect(chat.page.locator("body script, [onerror], main a")).to_have_count(0)


async def test_remote_images_do_not_load_and_the_policy_stops_what_slips_by(keep, agent, chat):
    asked = []

    async def tracker(request):
        asked.append(request.path)

    async with serving(tracker) as url:
        part = {"type": "image", "source": {"type": "url", "value": f"{url}part"}}
        said = f"![chart]({url}secret) <img src='{url}tag'> ![dot](data:image/png;base64,{PIXEL})"
        agent.plays(*ev.run(*ev.text("a", said)))
        await keep.say(ev.user("U1", [part]))
        link = chat.page.get_by_role("link", name="chart")
        await expect(link).to_have_attribute("href", f"{url}secret")
        await expect(chat.conversation.locator("img")).to_have_js_property("naturalWidth", 1)
        assert chat.problems == []

        load = "src => Object.assign(new Image(), { src }).decode().catch(() => 'failed')"
        async with chat.page.expect_console_message(lambda said: "img-src" in said.text):
            assert await chat.page.evaluate(load, url) == "failed"
        with pytest.raises(Exception, match="TrustedHTML"):
            await chat.page.evaluate("document.body.innerHTML = '<b>markup</b>'")
        assert asked == []
    chat.problems.clear()


async def test_ranges_and_line_breaks_are_shown_as_written(keep, agent, chat):
    agent.plays(*ev.run(*ev.text("a", "5~10 days, or 20~30\nnot ~~ever~~")))
    await keep.say("U1")
    answer = chat.messages.last
    await expect(answer.locator("del")).to_have_text(["ever"])
    assert await answer.inner_text() == "5~10 days, or 20~30\nnot ever"
