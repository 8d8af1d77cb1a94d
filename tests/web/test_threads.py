"""The thread list, the address, and tabs that stay in step."""

from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until


async def test_the_address_names_the_open_thread(keep, visit):
    chat = await visit(keep.url)
    await chat.send("first")
    await chat.shows("first", "re: first")
    [thread] = (await keep.ListThreads()).threads
    assert chat.page.url == f"{keep.url}/#thread={thread.thread_id}"

    await chat.page.get_by_role("link", name="New chat").click()
    await chat.shows()
    await chat.send("second")
    await expect(chat.threads).to_have_text(["second", "first"])
    await chat.page.get_by_role("link", name="first").click()
    await chat.shows("first", "re: first")
    await chat.page.go_back()
    await chat.page.reload()
    await chat.shows("second", "re: second")
    await expect(chat.page).to_have_title("second · Threadkeep")


async def test_a_thread_is_renamed_and_deleted_in_every_tab(keep, chat, visit):
    await keep.say("U1")
    other = await visit(keep.url)
    for title, key in (("unwanted", "Escape"), ("Plans", "Enter")):
        await chat.click("Rename", chat.threads)
        await expect(chat.page.get_by_label("Title")).to_have_value("U1")
        await chat.page.keyboard.type(title)
        await chat.page.keyboard.press(key)
    await expect(other.threads).to_have_text(["Plans"])
    await expect(chat.page.get_by_role("heading", level=1)).to_have_text("Plans")

    await chat.click("Delete", chat.threads)
    await chat.click("Cancel", chat.dialog)
    assert (await keep.thread()).title == "Plans"
    await chat.click("Delete", chat.threads)
    await chat.click("Delete", chat.dialog)
    await expect(other.threads).to_have_text(["No threads yet."])
    await chat.shows()
    assert not (await keep.ListThreads()).threads


async def test_older_threads_are_listed_on_request(keep, visit):
    for number in range(51):
        await keep.say(f"U{number}", threadId=f"t{number}")
    chat = await visit(keep.url)
    await chat.click("Show older threads")
    await expect(chat.threads.get_by_role("link")).to_have_count(51)


async def test_a_refresh_in_mid_answer_carries_on(keep, agent, chat):
    _, call = await mid_text(keep, agent, "one")
    await chat.shows("U1", "one")
    await chat.page.reload()
    await chat.shows("U1", "one")
    await expect(chat.button("Stop")).to_be_visible()
    await call.send(ev.delta("a", " two"))
    await expect(chat.messages).to_have_text(["U1", "one two"])
    await call.finish(ev.end("a"))
    await expect(chat.button("Stop")).to_be_hidden()
    await expect(chat.messages).to_have_text(["U1", "one two"])


async def test_two_tabs_stay_in_step(agent, chat, visit):
    other = await visit(chat.page.url)
    agent.by_hand()
    await chat.send("U1")
    await (await agent.next_call()).send(ev.STARTED, ev.start("a"), ev.delta("a", "partial"))
    await other.shows("U1", "partial")
    await other.send("later")
    await expect(chat.queued).to_have_text(["later"])
    await other.click("Stop")
    await chat.shows("U1", "partial", "Stopped")
    await chat.click("Roll back", chat.message("U1"))
    await other.fades("U1", "partial", "Stopped")


async def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up(keep, chat):
    async def has_no_viewer():
        return await keep.metric("threadkeep_viewers") == 0

    assert not await has_no_viewer()
    await chat.set_hidden(True)
    await until(has_no_viewer)
    await keep.say("U1")
    await chat.set_hidden(False)
    await chat.shows("U1", "re: U1")


async def test_a_thread_that_is_rolled_back_to_nothing_is_listed_by_its_title(keep, chat):
    await keep.say("U1")
    await keep.Rollback(message_id="U1")
    await chat.page.reload()
    await expect(chat.threads).to_have_text(["U1"])
