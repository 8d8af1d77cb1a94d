"""GetRun, and the yes or no that answers what it shows."""

import asyncio

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import reason_of, refused
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from tests.support.waiting import until
from threadkeep.client import Status

ACTIONS = {
    "action_requests": [{"name": "a"}, {"name": "b"}],
    "review_configs": [{"allowed_decisions": ["approve", "reject"]}] * 2,
}


async def test_it_tells_of_a_live_run_and_waits_for_an_item_on_another_instance(host, agent):
    first, second = await host(), await host()
    with refused("RUN_NOT_FOUND"):
        await first.GetRun()
    _, call = await mid_text(first, agent, runId="r1")
    await first.enqueue("Q1")
    live, queued = await first.GetRun(), await second.GetRun(run_id="Q1")
    assert (live.run.run_id, live.run.status, live.text) == ("r1", Status.LIVE, "partial")
    assert (queued.run.status, queued.item.text) == (Status.QUEUED, "Q1")
    with refused("RUN_NOT_FOUND"):
        await second.GetRun(run_id="other", wait=True)

    waits = asyncio.gather(*(second.GetRun(run_id=name, wait=True) for name in ("", "Q1")))
    await until(lambda: sum(map(len, second.core.threads.signals.watched.values())) == 2)
    await call.finish(ev.delta("a", " done"), ev.end("a"))
    ended = [(each.run.status, each.text) for each in await waits]
    assert ended == [(Status.SUCCEEDED, "partial done"), (Status.SUCCEEDED, "re: Q1")]


@pytest.mark.parametrize(
    ("action", "reason"), [("stop", "ITEM_HELD"), ("remove", "ITEM_REMOVED"), ("delete", None)]
)
async def test_a_wait_for_an_item_that_will_not_run_ends(keep, agent, action, reason):
    await mid_text(keep, agent)
    await keep.enqueue("Q1")
    waiting = keep.GetRun(run_id="Q1", wait=True)
    await until(lambda: keep.core.threads.signals.watched)
    calls = {"stop": keep.CancelRun, "delete": keep.DeleteThread}
    await (calls[action]() if action in calls else keep.RemoveItem(item_id="Q1"))
    [error] = await asyncio.gather(waiting, return_exceptions=True)
    assert reason_of(error) in ([reason] if reason else ["ITEM_HELD", "RUN_NOT_FOUND"])


async def test_an_end_user_gets_no_more_than_in_a_stream(host, agent):
    keep = await host(**AUTH, private_state=["key"])
    keep.headers = bearer(SERVICE_KEY)
    asked = ev.event("CUSTOM", name="on_interrupt", value={"key": "Xyzzy", "ask": "Sure?"})
    question = {"id": "i", "reason": "r", "metadata": {"key": "Xyzzy"}}
    agent.plays(ev.STARTED, *ev.text("s", "Xyzzy", role="system"), asked, ev.interrupted(question))
    await keep.say("U1", runId="r1", forwardedProps={"userId": "ann"})
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="Xyzzy"))
    await keep.say("U2", forwardedProps={"userId": "ann"})
    assert "Xyzzy" in str(await keep.GetRun(user_id="ann", run_id="r1"))
    keep.headers = signed("ann")
    shown = [await keep.GetRun(run_id=name) for name in ("r1", "")]
    assert ("Sure?" in str(shown), "Xyzzy" in str(shown)) == (True, False)
    with refused("MESSAGE_NOT_FOUND"):
        await keep.GetMessage(message_id="s")
    with refused("MESSAGE_NOT_FOUND"):
        await keep.SetFeedback(message_id="s", rating=1)


async def test_it_has_the_calls_that_the_caller_is_to_answer(keep, agent):
    agent.plays(*ev.run(*ev.call("c", '{"q": 1}')))
    await keep.say("U1", tools=[{"name": "search", "description": "", "parameters": {}}])
    [call] = (await keep.GetRun()).pending_tool_calls
    assert (call.id, call.function.arguments) == ("c", '{"q": 1}')


@pytest.mark.parametrize(
    ("question", "approve", "entry"),
    [
        ({}, True, {"payload": {"approved": True}}),
        ({"responseSchema": {"type": "boolean"}}, False, {"payload": False}),
        ({"responseSchema": {"required": ["colour"]}}, False, {"status": "cancelled"}),
        (
            {"metadata": {"langgraph": {"raw": ACTIONS}}},
            True,
            {"payload": {"decisions": [{"type": "approve"}] * 2}},
        ),
    ],
)
async def test_a_verdict_takes_the_form_that_is_asked_for(keep, agent, question, approve, entry):
    agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "approval"} | question))
    await keep.say("U1", runId="r1")
    for _ in range(2):  # A retry must not answer the next question.
        await keep.Run(approve=approve, request_id="r2").rest()
    assert [each.get("resume") for each in agent.inputs] == [
        None,
        [{"interruptId": "i", "status": "resolved"} | entry],
    ]
    with refused("NOT_WAITING"):
        await keep.Run(approve=approve, input={"parentRunId": "r1"}).rest()


async def test_a_verdict_answers_langgraphs_own_event_but_no_open_question(keep, agent):
    agent.plays(*ev.run(ev.event("CUSTOM", name="on_interrupt", value=ACTIONS)))
    await keep.say("U1")
    form = {"id": "i", "reason": "input", "responseSchema": {"required": ["colour"]}}
    agent.plays(ev.STARTED, ev.interrupted(form))
    await keep.Run(approve=False).rest()
    resume = agent.inputs[-1]["forwardedProps"]["command"]["resume"]
    assert resume == {"decisions": [{"type": "reject"}] * 2}
    with refused("INVALID_ARGUMENT", naming="resume"):
        await keep.Run(approve=True).rest()
