import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support import events as ev
from tests.support.waiting import until

PUBLISH = {"id": "q", "reason": "tool_call", "message": "Publish?", "toolCallId": "c"}


@pytest.mark.parametrize(("button", "approved"), [("Approve", True), ("Decline", False)])
async def test_a_card_outlasts_a_refresh_and_goes_from_every_tab(
    keep, agent, chat, visit, button, approved
):
    agent.plays(ev.STARTED, *ev.call("c", '{"title":"Hi"}'), ev.interrupted(PUBLISH))
    await keep.say("U1")
    card = chat.page.get_by_role("group", name="Approval")
    await expect(card).to_contain_text("Publish?")
    await expect(card).to_contain_text('"title": "Hi"')
    agent.plays(*ev.run(ev.result("c", "outcome"), *ev.text("a", "Done.")))
    other = await visit(chat.page.url)
    await other.click(button)
    await chat.shows("U1", "outcome", "Done.")
    await expect(card).to_be_hidden()
    payload = {"approved": approved}
    assert agent.inputs[-1]["resume"] == [
        {"interruptId": "q", "status": "resolved", "payload": payload}
    ]


async def test_several_questions_are_answered_together_and_a_failure_then_shows(keep, agent, chat):
    name = {"id": "name", "reason": "input_required", "responseSchema": {"type": "string"}}
    late = {"id": "late", "reason": "confirm", "expiresAt": "2001-01-01T00:00:00Z"}
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted(PUBLISH, name, late))
    await keep.say("U1")
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="Out of luck"))
    await chat.click("Approve")
    await chat.page.get_by_label("Answer").fill("Ada")
    await chat.click("Reply")
    await chat.click("Dismiss", chat.page.get_by_role("group").filter(has_text="expired"))
    await chat.shows("U1", "search", "Out of luck")
    answers = [(each["status"], each.get("payload")) for each in agent.inputs[-1]["resume"]]
    assert answers == [("resolved", {"approved": True}), ("resolved", "Ada"), ("cancelled", None)]


async def test_a_question_that_is_asked_again_can_be_answered_again(keep, agent, chat):
    agent.plays(ev.STARTED, ev.interrupted({"id": "q", "reason": "confirm"}))
    await keep.say("U1")
    for _ in range(2):
        await chat.click("Approve")
    await until(lambda: len(agent.inputs) == 3)
    askers = [each["runId"] for each in agent.inputs[:2]]
    assert [each["parentRunId"] for each in agent.inputs[1:]] == askers


async def test_langchain_gets_a_decision_for_each_action(keep, agent, chat):
    config = {"allowed_decisions": ["approve", "reject"]}
    raw = {"action_requests": [{"name": "pay"}] * 2, "review_configs": [config] * 2}
    agent.plays(ev.STARTED, ev.interrupted(PUBLISH | {"metadata": {"langgraph": {"raw": raw}}}))
    await keep.say("U1")
    await chat.click("Decline")
    await until(lambda: len(agent.inputs) == 2)
    assert agent.inputs[1]["resume"][0]["payload"] == {"decisions": [{"type": "reject"}] * 2}


async def test_an_approval_that_never_reaches_the_agent_is_asked_for_again(host, agent, visit):
    async def busy(request):
        agent.handler = None
        return web.Response(status=429)

    keep = await host(agent_retry=0)
    agent.plays(ev.STARTED, ev.interrupted(PUBLISH))
    await keep.say("U1")
    chat = await visit(f"{keep.url}/#thread=t")
    agent.handler = busy
    agent.plays(*ev.run(*ev.text("a", "Published.")))
    await chat.click("Approve")
    await expect(chat.page.get_by_text("HTTP 429")).to_be_visible()
    await chat.click("Approve")
    await chat.shows("U1", "HTTP 429", "Published.")


async def test_langgraphs_own_way_of_asking(keep, agent, chat):
    asking = ev.event("CUSTOM", name="on_interrupt", value='{"message": "Announce?"}')
    agent.plays(*ev.run(asking))
    await keep.say("U1")
    await chat.page.reload()
    await expect(chat.page.get_by_role("alert")).to_have_text("Announce?")
    agent.plays(*ev.run(*ev.text("a", "Announced.")))
    await chat.click("Approve")
    await chat.shows("U1", "Announced.")
    assert agent.inputs[-1]["forwardedProps"]["command"] == {"resume": {"approved": True}}


@pytest.mark.parametrize(("button", "mark"), [("Approve", "Done"), ("Decline", "Declined")])
async def test_the_transcript_keeps_each_question_and_its_answer(keep, agent, chat, button, mark):
    name = {"id": "n", "reason": "input", "message": "Who?", "responseSchema": {"type": "string"}}
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted(PUBLISH, name))
    await keep.say("U1")
    agent.plays(*ev.run(ev.result("c"), *ev.text("a", "So be it.")))
    await chat.click(button)
    await chat.page.get_by_label("Answer").fill("Ada")
    await chat.click("Reply")
    await chat.has_whole_answer()
    await chat.page.reload()
    await expect(chat.notes).to_have_text([f"Publish? {button}d", "Who? Replied Ada"])
    await expect(chat.conversation.get_by_role("img", name=mark)).to_be_visible()


@pytest.mark.parametrize("text", [[], ev.text("a", "half")], ids=["result", "text"])
async def test_retry_goes_on_from_an_approved_action(keep, agent, chat, text):
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted(PUBLISH))
    await keep.say("U1")
    agent.plays(ev.STARTED, ev.result("c", "published"), *text, ev.event("RUN_ERROR", message="No"))
    await chat.click("Approve")
    await expect(chat.button("Retry")).to_be_visible()
    agent.plays(*ev.run(*ev.text("b", "It is out.")))
    await chat.click("Retry")
    await chat.has_whole_answer()
    rest = ["half", "Please go on."] if text else []
    assert ev.contents(agent.shown) == ["U1", None, "published", *rest]
    assert "resume" not in agent.inputs[-1]


async def test_an_answer_that_cannot_be_sent_says_so_and_outlasts_a_reload(keep, agent, chat):
    agent.plays(ev.STARTED, ev.interrupted(PUBLISH))
    await keep.say("U1")
    agent.plays(*ev.run(*ev.text("a", "Published.")))
    await chat.page.context.route("**/*.RunService/Run", lambda route: route.abort())
    async with chat.page.expect_request("**/*.RunService/Run"):
        await chat.click("Approve")
    await chat.page.reload()
    await expect(chat.page.get_by_role("group", name="Approval")).to_contain_text("Sending…")
    await chat.page.context.unroute_all()
    await chat.shows("U1", "Published.")


async def test_numbers_are_shown_as_they_were_written(keep, agent, chat):
    arguments = '{"sum":12345678.123456789,"big":1e400,"text":"%s"}' % ("word " * 200)
    agent.plays(ev.STARTED, *ev.call("c", arguments), ev.interrupted(PUBLISH))
    await keep.say("U1")
    shown = chat.page.get_by_role("group", name="Approval").locator("pre")
    await expect(shown).to_have_text(arguments)
    assert await shown.evaluate("box => box.scrollWidth <= box.clientWidth")


async def test_a_wait_with_no_card_and_a_run_with_no_output_are_explained(keep, agent, chat):
    agent.plays(*ev.run())
    await keep.say("U1")
    agent.plays(*ev.run(*ev.call("c", "{}")))
    await keep.say("U2", tools=[{"name": "search", "description": ""}])
    await expect(chat.notes).to_contain_text(["without a reply", "waits for the result"])
