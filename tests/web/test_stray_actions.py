"""An action hits only what the user saw."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until


async def double_click(chat, button, between):
    """With the page's answer to the first click in place before the second, as on a fast link."""
    await button.hover()
    for count in (1, 2):
        await chat.page.mouse.down(click_count=count)
        await chat.page.mouse.up(click_count=count)
        await between()


async def settled(chat, keep):
    """Once a later request has gone through, one that a click made would have too."""
    await chat.send("last")

    async def is_queued():
        return "last" in await keep.queue()

    await until(is_queued)


async def test_a_double_click_approves_once(keep, agent, chat):
    def asks(_):
        question = {"id": "q", "reason": "confirmation", "message": f"Step {len(agent.inputs)}?"}
        return [ev.STARTED, ev.interrupted(question)]

    agent.script = asks
    await keep.say("U1")
    second = expect(chat.conversation.get_by_role("alert"))
    await double_click(chat, chat.button("Approve"), lambda: second.to_have_text("Step 2?"))
    await settled(chat, keep)
    assert len(agent.inputs) == 2


async def test_a_double_click_removes_one_item(keep, agent, chat):
    await mid_text(keep, agent)
    for text in ("one", "two", "three"):
        await keep.enqueue(text)
    await expect(chat.queued).to_have_count(3)
    remove = chat.button("Remove", chat.queued.last)
    await double_click(chat, remove, lambda: expect(chat.queued).to_have_count(2))
    await settled(chat, keep)
    assert await keep.queue() == ["one", "two", "last"]


@pytest.mark.parametrize("button", ["Cancel", "Save"])
async def test_a_double_click_in_an_editor_does_not_reach_the_item(keep, agent, chat, button):
    await mid_text(keep, agent)
    await keep.enqueue("one")
    await chat.click("Edit", chat.queued.first)
    await double_click(chat, chat.button(button), expect(chat.button(button)).to_be_hidden)
    await settled(chat, keep)
    assert await keep.queue() == ["one", "last"]


async def test_a_stop_that_arrives_late_spares_the_next_run(keep, agent, chat):
    held = asyncio.Future()
    await chat.page.route("**/CancelRun", held.set_result, times=1)
    stream, call = await mid_text(keep, agent)
    await chat.click("Stop")
    await call.finish(ev.end("a"))
    await stream.rest()
    stream, call = await mid_text(keep, agent, message="U2")
    async with chat.page.expect_response("**/CancelRun"):
        await (await held).continue_()
    await call.finish(ev.delta("a", " and whole"), ev.end("a"))
    assert ev.said(await stream.rest()) == "partial and whole"


async def test_a_deletion_that_is_cancelled_keeps_the_thread_and_what_was_unsent(keep, chat):
    await keep.say("U1")
    await chat.shows("U1", "re: U1")
    for method in ("DeleteThread", "Enqueue"):
        await chat.page.route(f"**/{method}", lambda route: route.abort())
    await chat.send("U2")
    async with chat.page.expect_request("**/DeleteThread"):
        await chat.click("Delete", chat.threads.first)
        await chat.click("Delete", chat.dialog)
    await chat.click("Cancel", chat.dialog)
    await chat.page.unroute_all()
    await chat.shows("U1", "re: U1", "U2", "re: U2")


async def test_the_dialog_for_a_deletion_outlasts_a_change_of_order(keep, chat):
    await keep.say("other", threadId="other")
    await keep.say("U1")
    await expect(chat.threads).to_have_text(["U1", "other"])
    await chat.click("Delete", chat.threads.first)
    await keep.say("again", threadId="other")
    await keep.UpdateThread(title="Renamed")
    await expect(chat.page.locator("nav li")).to_have_text(["other", "Renamed"])
    await expect(chat.page.locator("dialog:modal")).to_contain_text("U1")


async def test_a_message_on_its_way_cannot_be_taken_back(chat):
    await chat.page.route("**/Enqueue", lambda route: None)
    await chat.send("U1")
    await expect(chat.messages).to_contain_text("Sending…")
    await expect(chat.button("Edit")).to_be_hidden()


async def test_enter_waits_for_a_file_that_is_being_read(agent, chat):
    await chat.input.fill("Look")
    await chat.input.evaluate(
        """box => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File(["x"], "a.txt", { type: "text/plain" }));
            box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
            box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
        }"""
    )
    await until(lambda: agent.inputs)
    assert [part["type"] for part in agent.shown[0]["content"]] == ["text", "document"]
