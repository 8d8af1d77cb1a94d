import pytest
from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until


@pytest.fixture
async def call(keep, agent, chat):
    """A live run, behind which the user has queued A, B and C."""
    _, live = await mid_text(keep, agent)
    await chat.shows("U1", "partial")
    for text in "ABC":
        await chat.send(text)
    await expect(chat.queued).to_have_text(["A", "B", "C"])
    return live


async def is_stored_as(keep, *texts):
    async def has_them():
        return await keep.queue() == list(texts)

    await until(has_them)


async def test_items_are_edited_and_removed_and_then_run_in_turn(chat, call):
    await chat.click("Edit", chat.queued.nth(0))
    await chat.page.keyboard.type(" unwanted")
    await chat.page.keyboard.press("Escape")
    await chat.click("Edit", chat.queued.nth(2))
    await chat.page.keyboard.type(" edited")
    await chat.page.keyboard.press("Enter")
    await chat.click("Remove", chat.queued.nth(1))
    await expect(chat.queued).to_have_text(["A", "C edited"])
    await expect(chat.input).to_have_value("")
    await chat.page.reload()
    await expect(chat.queued).to_have_text(["A", "C edited"])
    await call.finish(ev.end("a"))
    await chat.shows("U1", "partial", "A", "re: A", "C edited", "re: C edited")
    await expect(chat.queue).to_be_hidden()


async def test_send_now_stops_the_answer_and_goes_first(chat, call):
    await chat.click("Send now", chat.queued.nth(1))
    await chat.shows("U1", "partial", "Stopped", "B", "re: B", "A", "re: A", "C", "re: C")


async def test_items_are_reordered_by_keyboard_and_by_dragging(keep, chat, call):
    keyboard, mouse = chat.page.keyboard, chat.page.mouse
    grips, status = chat.button("Reorder"), chat.queue.get_by_role("status")
    await grips.first.press("Space")
    await expect(status).to_have_text("Over place 1.")
    # dnd-kit starts to listen for keys from a timer. A key can overtake it; a later timer cannot.
    await chat.page.evaluate("new Promise(done => setTimeout(done))")
    await keyboard.press("ArrowDown")
    await expect(status).to_have_text("Over place 2.")
    await keyboard.press("Space")
    await is_stored_as(keep, "B", "A", "C")

    await grips.last.hover()
    await mouse.down()
    await expect(status).to_have_text("Over place 3.")
    top = await grips.first.bounding_box()
    await mouse.move(top["x"] + top["width"] / 2, top["y"] + top["height"] / 2, steps=10)
    # An item is dropped where it was last drawn, which can be behind the pointer.
    await expect(status).to_have_text("Over place 1.")
    await mouse.up()
    await is_stored_as(keep, "C", "B", "A")
    await expect(chat.queued).to_have_text(["C", "B", "A"])


async def test_stop_keeps_the_text_and_shows_the_queue_as_held(chat, call):
    await expect(chat.queue).to_contain_text("3 queued")
    await chat.click("Stop")
    await expect(chat.queue).to_contain_text("Queue held")
    await chat.shows("U1", "partial", "Stopped")
    await expect(chat.queued).to_have_text(["A", "B", "C"])
    await until(call.hung_up.is_set)


async def test_an_edit_that_the_item_outruns_moves_to_the_input(chat, call):
    await chat.click("Edit", chat.queued.first)
    await chat.page.keyboard.type(" and more")
    await call.finish(ev.end("a"))
    await expect(chat.input).to_have_value("A and more")
    await expect(chat.page.get_by_role("alert")).to_contain_text("kept in the input")


async def test_an_edit_that_cannot_be_sent_says_so_and_outlasts_a_reload(keep, chat, call):
    await chat.page.context.route("**/EditItem", lambda route: route.abort())
    await chat.click("Edit", chat.queued.first)
    async with chat.page.expect_request("**/EditItem"):
        await chat.page.keyboard.type(" and more\n")
    await chat.page.reload()
    await expect(chat.queued.first).to_have_text("A and moreSending…")
    await chat.page.context.unroute_all()
    await expect(chat.queued.first).to_have_text("A and more")
    assert (await keep.queue())[0] == "A and more"
