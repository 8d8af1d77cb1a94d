"""What the browser keeps, and what it does without a connection."""

from contextlib import asynccontextmanager

from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.proxy import proxy_to
from tests.support.waiting import until

API = "**/threadkeep.v1.*/*"
STORED = """async () => {
    const done = asked => new Promise(resolve => asked.onsuccess = () => resolve(asked.result));
    const found = [{ ...localStorage }, { ...sessionStorage }, await caches.keys()];
    for (const { name } of await indexedDB.databases()) {
        const database = await done(indexedDB.open(name));
        for (const store of database.objectStoreNames) {
            found.push(await done(database.transaction(store).objectStore(store).getAll()));
        }
    }
    return JSON.stringify(found);
}"""
HOLD_STORAGE = """async () => {
    const opening = indexedDB.open("threadkeep");
    await new Promise(done => opening.onsuccess = done);
    const store = opening.result.transaction("kept", "readwrite").objectStore("kept");
    const hold = { isOver: false };
    const keepBusy = () => hold.isOver || (store.count().onsuccess = keepBusy);
    keepBusy();
    return hold;
}"""


@asynccontextmanager
async def stalled_storage(chat):
    """The chat's reads and writes wait behind a transaction that stays open."""
    hold = await chat.page.evaluate_handle(HOLD_STORAGE)
    yield
    await hold.evaluate("hold => hold.isOver = true")


async def test_messages_typed_offline_survive_a_reload_and_are_sent_once(keep, agent, visit):
    chat = await visit(keep.url)
    profile = chat.page.context
    await profile.set_offline(True)
    await expect(chat.connection).to_have_text("Reconnecting…")
    for text in ("one", "two"):
        await chat.send(text)
    await chat.shows("Will be sent when the connection is back", "two")

    # The page can be had again, but not yet the API. Two tabs now hold the same messages.
    await profile.route(API, lambda route: route.abort())
    await profile.set_offline(False)
    await chat.page.reload()
    other = await visit(chat.page.url, connects=False)
    for tab in (chat, other):  # Neither knows yet whose they are.
        await expect(tab.page.locator("body")).to_have_text("Connecting…")
    await profile.route("**/GetCaller", lambda route: route.continue_())
    for tab in (chat, other):
        await tab.shows("one", "two")
        await expect(tab.threads).to_have_text(["one"])
    assert agent.inputs == []
    await profile.unroute(API)
    for tab in (chat, other):
        await expect(tab.messages).to_have_text(["one", "re: one", "two", "re: two"])
    assert len(agent.inputs) == 2


async def test_a_message_whose_acknowledgement_was_lost_is_not_repeated(keep, agent, chat):
    async def lose_reply(route):
        await route.fetch()
        await route.abort()

    await chat.page.route("**/Enqueue", lose_reply)
    await chat.send("once")
    await chat.shows("once", "re: once")
    await chat.page.unroute_all(behavior="wait")
    await chat.page.reload()
    await chat.send("next")
    await chat.shows("once", "re: once", "next", "re: next")
    assert len(agent.inputs) == 2


async def test_an_answer_carries_on_after_the_connection_is_cut(keep, agent, visit):
    async with proxy_to(("127.0.0.1", int(keep.url.rpartition(":")[2]))) as proxy:
        chat = await visit(f"http://127.0.0.1:{proxy.port}/#thread=t")
        _, call = await mid_text(keep, agent, "one")
        await chat.shows("U1", "one")
        proxy.go_down()
        await expect(chat.connection).to_have_text("Reconnecting…")
        await call.send(ev.delta("a", " two"))
        proxy.come_back()
        await expect(chat.connection).to_have_text("Connected")
        await call.send(ev.delta("a", " three"))
        await expect(chat.messages).to_have_text(["U1", "one two three"])
        await chat.page.close()


async def test_a_page_whose_files_have_gone_since_still_streams(keep, agent, chat):
    await chat.page.route("**/assets/*", lambda route: route.abort())
    await mid_text(keep, agent, "```python\npass\n```\n\nmore")
    await chat.shows("U1", "pass")


async def test_a_refused_message_says_why_and_can_be_retried_or_taken_back(host, agent, visit):
    keep = await host(max_runs=1)
    await mid_text(keep, agent, threadId="another")
    chat = await visit(f"{keep.url}/#thread=t")
    for text in ("one", "two"):
        await chat.send(text)
    await chat.shows("Not sent. This instance", "Not sent. This instance")
    await chat.page.reload()
    await chat.click("Edit", chat.message("two"))
    await expect(chat.input).to_have_value("two")
    await keep.cancel({"threadId": "another"})
    await chat.click("Retry")
    await chat.shows("one", "re: one")


async def test_a_message_that_is_taken_back_leaves_at_once_though_storage_is_slow(keep, chat):
    await chat.page.context.set_offline(True)
    for text in ("one", "two", "three"):
        await chat.send(text)
    await chat.shows("one", "two", "three")
    async with stalled_storage(chat):
        for text in ("one", "two"):
            await chat.click("Edit", chat.message(text))
        await expect(chat.input).to_have_value("one\n\ntwo")
        await chat.shows("three")
        await chat.page.context.set_offline(False)
        await chat.shows("three", "re: three")
    await chat.send("four")
    await chat.shows("three", "re: three", "four", "re: four")


async def test_the_browser_keeps_drafts_but_no_transcript(keep, chat):
    await chat.send("said")
    await chat.shows("said", "re: said")
    await chat.input.fill("half a thought")
    await chat.page.get_by_role("link", name="New chat").click()
    await expect(chat.input).to_have_value("")
    await chat.input.fill("a new idea")

    async def is_settled():
        stored = await chat.page.evaluate(STORED)
        return "a new idea" in stored and "said" not in stored

    await until(is_settled)
    await chat.page.reload()
    await expect(chat.input).to_have_value("a new idea")
    await chat.page.go_back()
    await expect(chat.input).to_have_value("half a thought")
