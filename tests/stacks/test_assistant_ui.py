"""The assistant-ui example, and the runtime behind it, in a real browser."""

import base64
import re

import pytest
from playwright.async_api import expect

from tests.stacks.assistant_ui.pages import browser, built, visit  # noqa: F401
from tests.support import events as ev
from tests.support.agent import echo
from tests.support.client import shows
from tests.support.waiting import until
from threadkeep.v1 import threads_pb2

# ruff: noqa: F811

PAGE = "page.html?thread=t"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_a_page_load_rejoins_an_answer_and_stop_keeps_its_text(keep, agent, visit):
    tab = await visit(keep)
    agent.by_hand()
    await tab.send("U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "one"))
    await tab.shows("U1", "one")

    await tab.page.reload()
    await tab.shows("U1", "one")
    await call.send(ev.delta("a", " two"))
    await tab.shows("U1", "one two")
    await tab.button("Stop").click()
    await until(call.hung_up.is_set)
    await tab.rests_at("U1", "one two")

    agent.script = echo
    await tab.send("U2")
    await tab.rests_at("U1", "one two", "U2", "re: U2")
    assert ev.contents(agent.shown) == ["U1", "one two", "U2"]
    assert len(agent.inputs) == 2


async def test_edits_and_reloads_are_branches_that_outlast_a_page_load(keep, agent, visit):
    for text in ("U1", "U2", "U3"):
        await keep.say(text)
    tab = await visit(keep, PAGE)
    await tab.edit(1, "U2'")
    await tab.rests_at("U1", "re: U1", "U2'", "re: U2'")
    assert ev.contents(agent.shown) == ["U1", "re: U1", "U2'"]

    agent.plays(*ev.run(*ev.text("other", "again")))
    await tab.button("Reload").first.click()
    await tab.rests_at("U1", "again")
    assert ev.contents(agent.shown) == ["U1"]

    await tab.page.reload()
    await tab.button("Previous branch").click()
    await tab.page.locator(".question").get_by_label("Next branch").click()
    await tab.shows("U1", "re: U1", "U2'", "re: U2'")
    await tab.button("Previous branch").last.click()
    first = ["U1", "re: U1", "U2", "re: U2", "U3", "re: U3"]
    await tab.shows(*first)
    await shows(keep, *first)
    agent.script = echo
    await tab.send("U4")
    await tab.rests_at(*first, "U4", "re: U4")
    assert ev.contents(agent.shown) == [*first, "U4"]

    await keep.Rollback(message_id="U2")
    await tab.rests_at("U1", "re: U1")
    await keep.Rollback(message_id="U1")
    await tab.rests_at()


async def test_the_demo_agents_approval_outlasts_a_page_load(host, visit):
    tab = await visit(await host(agent=[]))
    await tab.send("approval")
    await expect(tab.button("Approve")).to_be_visible()
    await tab.page.reload()
    await tab.button("Approve").click()
    published = re.compile(r'publish_post.*→ \{"published":true\}$')
    await tab.rests_at("approval", published, "Published, in make-believe.")


async def test_the_thread_list_switches_archives_and_deletes(keep, agent, visit):
    await keep.say("Old")
    tab = await visit(keep)
    listed, archived = (
        tab.page.get_by_role("list", name=name).locator(".title")
        for name in ("Threads", "Archived")
    )
    agent.by_hand()
    await tab.send("New")
    call = await agent.next_call()
    await expect(listed).to_have_text(["New", "Old"])

    await tab.button("Old").click()
    await tab.rests_at("Old", "re: Old")
    await call.finish(ev.STARTED, *ev.text("a", "written meanwhile"))
    await tab.button("Archive").last.click()
    await expect(archived).to_have_text(["Old"])
    await tab.page.reload()
    await expect(archived).to_have_text(["Old"])
    await tab.button("New").click()
    await tab.rests_at("New", "written meanwhile")

    await tab.button("Delete").first.click()
    await tab.rests_at()
    await tab.button("Restore").click()
    await expect(listed).to_have_text(["Old"])
    assert [each.title for each in (await keep.ListThreads()).threads] == ["Old"]


async def test_attachments_and_votes_are_stored(keep, agent, visit):
    tab = await visit(keep, PAGE)
    data = bytes(range(256)) * 2000
    async with tab.page.expect_file_chooser() as choosing:
        await tab.button("Attach").click()
    await (await choosing.value).set_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": data}
    )
    agent.script = lambda given: ev.run(*ev.text(given["runId"], f"A{len(agent.inputs)}"))
    await tab.send("Look")
    await tab.rests_at("Looka.png", "A1")
    await tab.button("Bad").click()

    async def votes():
        listed = (await keep.ListMessages()).messages
        return [(each.message.content, each.feedback.rating) for each in listed[1:]] == [("A1", -1)]

    await until(votes)
    await tab.page.reload()
    await expect(tab.button("Bad")).to_have_attribute("data-submitted", "true")
    await tab.button("Reload").click()
    await tab.rests_at("Looka.png", "A2")
    await expect(tab.page.locator(".question")).not_to_contain_text("2 of 2")
    await tab.edit(0, "See")
    await tab.rests_at("Seea.png", "A3")
    source = {"type": "data", "mimeType": "image/png", "value": base64.b64encode(data).decode()}
    image = {"type": "image", "source": source, "metadata": {"filename": "a.png"}}
    assert [ev.contents(each["messages"]) for each in agent.inputs] == [
        [[{"type": "text", "text": text}, image]] for text in ("Look", "Look", "See")
    ]


async def test_a_tool_runs_only_in_the_tab_that_asked_even_hidden_or_reloaded(keep, agent, visit):
    other, tab = await visit(keep, PAGE), await visit(keep, PAGE)
    agent.by_hand()
    await tab.send("U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, *ev.text("a", "Wait"))
    await tab.page.reload()
    await tab.shows("U1", "Wait")
    await tab.page.evaluate(
        """Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange"))"""
    )
    agent.plays(*ev.run(*ev.text("b", "Four")))
    await call.finish(*ev.call("c", '{"n":2}', name="double"))
    for each in (tab, other):
        await each.rests_at("U1", 'Waitdouble({"n":2}) → {"doubled":4}', "Four")
    assert [await each.page.evaluate("executed") for each in (tab, other)] == [[2], []]
    assert len(agent.inputs) == 2


async def test_what_is_not_sent_goes_back_to_its_composer_with_the_cause(keep, agent, visit):
    await keep.say("U1")
    tab = await visit(keep, "page.html?timeout=300")
    await tab.page.wait_for_function("window.runtime")
    await tab.page.evaluate("runtime.threads.switchToThread('t')")
    await tab.rests_at("U1", "re: U1")
    held = []
    await tab.page.route("**/*.RunService/Run", lambda route: route.abort())
    await tab.send("U2")
    await tab.rests_at("U1", "re: U1", "The server cannot be reached.")
    await expect(tab.input).to_have_value("U2")
    await tab.edit(0, "U1'")
    await expect(tab.editor).to_have_value("U1'")
    await tab.button("Cancel").click()

    await tab.page.route("**/*.RunService/Run", lambda route: held.append(route), times=1)
    await tab.send("U3")
    await until(lambda: held)
    await tab.page.evaluate("runtime.threads.switchToNewThread()")
    await tab.rests_at()
    await held[0].abort()
    await tab.page.wait_for_function("errors.length === 3")
    await tab.page.evaluate("runtime.threads.switchToThread('t')")
    await expect(tab.input).to_have_value("U3")

    await tab.page.unroute_all()
    await tab.button("Send").click()
    await tab.rests_at("U1", "re: U1", "U3", "re: U3")
    assert ev.contents(agent.shown) == ["U1", "re: U1", "U3"]


async def test_state_follows_other_clients_and_the_head(keep, agent, visit):
    agent.plays(*ev.run(ev.state({"n": 1})))
    await keep.say("U1")
    tab = await visit(keep, PAGE)

    async def holds(state):
        await until(
            lambda: tab.page.evaluate("s => JSON.stringify(window.extras?.state) === s", state)
        )

    await holds('{"n":1}')
    agent.plays(*ev.run(ev.set_state("/k", 3)))
    await keep.say("U2", state={"m": 2})
    await holds('{"m":2,"k":3}')
    await keep.Rollback(message_id="U2")
    await holds('{"n":1}')


async def test_stop_before_the_server_has_answered_stops_that_run(keep, agent, visit):
    tab, held = await visit(keep, PAGE), []
    agent.by_hand()
    await tab.page.route("**/*.RunService/Run", lambda route: held.append(route))
    await tab.send("U1")
    await tab.button("Stop").click()
    await (await until(lambda: held))[0].continue_()
    await tab.rests_at("U1", "")
    assert (await keep.thread()).status == threads_pb2.RUN_STATUS_STOPPED
    await expect(tab.input).to_have_value("")


async def test_a_refusal_to_show_the_thread_is_shown(host, visit):
    tab = await visit(await host(jwt_secret="s" * 32))
    await expect(tab.alert).to_contain_text(re.compile("token|credentials", re.IGNORECASE))


async def test_a_thread_of_several_pages_is_shown_whole(keep, visit):
    texts = [f"{n} {'x' * 400_000}" for n in range(10)]
    for n, text in enumerate(texts):
        await keep.AddMessages(messages=[{"message": ev.user(f"u{n}", text)}])
    assert (await keep.ListMessages(page_size=1000)).next_page_token
    tab = await visit(keep, PAGE)
    await expect(tab.messages).to_have_count(len(texts))
