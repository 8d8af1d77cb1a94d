"""Only what is in view is rendered, and at most once a frame."""

import asyncio

from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text

TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


async def import_turns(keep, turns):
    pairs = ((ev.user(f"U{n}"), ev.assistant(f"a{n}", f"A{n}")) for n in range(turns))
    await keep.say(*(message for pair in pairs for message in pair), "last")


async def scroll_to_the_start(chat):
    """Gives every text that was rendered on the way."""
    seen = set(await chat.messages.all_inner_texts())
    await chat.conversation.hover()
    async with asyncio.timeout(60):
        while "U0" not in seen:
            await chat.page.mouse.wheel(0, -500)
            await chat.page.evaluate(TWO_FRAMES)
            texts = await chat.messages.all_inner_texts()
            assert len(texts) < 40
            seen.update(texts)
    return seen


async def test_older_messages_load_on_scroll(keep, visit):
    await import_turns(keep, 100)
    chat = await visit(keep.url)
    pages = []
    chat.page.on("request", lambda request: "ListMessages" in request.url and pages.append(request))
    await expect(chat.page.get_by_text("Start a conversation")).to_be_visible()
    pages.clear()
    await chat.threads.get_by_role("link").click()
    await expect(chat.message("re: last")).to_be_in_viewport()
    assert len(pages) == 1
    assert await scroll_to_the_start(chat) >= {f"{role}{n}" for role in "UA" for n in range(100)}

    await chat.click("Roll back", chat.message("U2"))
    await expect(chat.message("U2")).to_have_css("opacity", "0.4")
    await expect(chat.message("U2")).to_be_in_viewport()
    await chat.click("Go to the latest message")
    await expect(chat.button("Cancel rollback")).to_be_in_viewport()


async def test_a_page_that_arrives_does_not_move_what_is_being_read(keep, chat):
    await import_turns(keep, 100)
    await chat.page.reload()
    await expect(chat.message("re: last")).to_be_in_viewport()
    held = asyncio.Queue()
    await chat.page.route("**/ListMessages", held.put)
    await chat.conversation.evaluate("scroller => scroller.scrollTo(0, 0)")
    request = await held.get()
    await chat.page.evaluate(TWO_FRAMES)
    reading = chat.message(await chat.messages.nth(3).inner_text())
    before = await reading.bounding_box()
    await request.continue_()
    await expect(chat.conversation).not_to_have_js_property("scrollTop", 0)
    await chat.page.evaluate(TWO_FRAMES)
    assert abs((await reading.bounding_box())["y"] - before["y"]) <= 1


async def test_the_view_follows_an_answer_until_the_user_scrolls_up(keep, agent, chat):
    _, call = await mid_text(keep, agent, "line\n\n" * 50 + "first end")
    await call.send(ev.delta("a", "\n\nline" * 50 + "\n\nsecond end"))
    await expect(chat.page.get_by_text("second end")).to_be_in_viewport()
    await chat.page.get_by_text("first end").scroll_into_view_if_needed()
    await expect(chat.button("Go to the latest message")).to_be_visible()
    await call.send(ev.delta("a", "\n\nline" * 50 + "\n\nthird end"))
    await expect(chat.page.get_by_text("third end")).to_be_attached()
    await chat.page.evaluate(TWO_FRAMES)
    await expect(chat.page.get_by_text("first end")).to_be_in_viewport()
    await chat.click("Go to the latest message")
    await expect(chat.page.get_by_text("third end")).to_be_in_viewport()


async def test_tokens_are_rendered_once_a_frame(keep, agent, chat):
    _, call = await mid_text(keep, agent, "go")
    await chat.shows("U1", "go")
    counts = await chat.messages.last.evaluate_handle(
        """answer => {
            const counts = [0];
            new MutationObserver(() => counts[counts.length - 1]++)
                .observe(answer, { subtree: true, characterData: true, childList: true });
            const next = () => requestAnimationFrame(() => counts.push(0) && next());
            next();
            return counts;
        }"""
    )
    for number in range(300):
        await call.send(ev.delta("a", f" {number}"))
        await asyncio.sleep(0.001)  # Paces them, so that each leaves the server by itself.
    await expect(chat.messages.last).to_have_text(" ".join(["go", *map(str, range(300))]))
    assert max(await counts.json_value()) == 1


async def test_an_older_page_that_fails_says_so(keep, visit):
    said = [[ev.user(f"U{n}"), ev.assistant(f"A{n}", f"A{n}")] for n in range(40)]
    await keep.say(*(message for turn in said for message in turn), "last")
    chat = await visit(f"{keep.url}/#thread=t")
    await expect(chat.message("last")).to_be_visible()
    await chat.page.route("**/ListMessages", lambda route: route.fulfill(status=403), times=1)
    await chat.conversation.evaluate("box => box.scrollTo(0, 0)")
    await expect(chat.page.get_by_role("alert")).to_contain_text("Older messages did not load")
    async with chat.page.expect_response(lambda got: "ListMessages" in got.url and got.ok):
        await chat.click("Try again")
    await expect(chat.page.get_by_role("alert")).to_be_hidden()


async def test_a_note_says_where_the_agent_stopped_seeing_the_start(host, visit):
    keep = await host(context_messages=2)
    for message in ("U1", "U2", "U3", "U4"):
        await keep.say(message)
    chat = await visit(f"{keep.url}/#thread=t")
    await expect(chat.notes).to_contain_text(["not shown the oldest messages"])
    await expect(chat.notes).to_have_count(1)
