"""Rollback, branches, regenerating and editing."""

import pytest

from tests.support import events as ev
from tests.support.agent import without_tags
from tests.support.client import refused


async def listed(keep, **fields):
    page = await keep.ListMessages(**fields)
    return [f"{'~' * each.rolled_back}{each.message.content}" for each in page.messages]


async def test_both_branches_and_the_choice_persist(host, agent):
    first = await host()
    for message in ("U1", "U2"):
        await first.say(message, runId=message)
    assert (await first.Rollback(message_id="U2")).thread.can_cancel_rollback
    assert await listed(first) == ["U1", "re: U1", "~U2", "~re: U2"]
    await first.say("U2b", runId="U2b")
    assert ev.contents(agent.shown) == ["U1", "re: U1", "U2b"]
    await first.stop()

    second = await host()
    assert await listed(second) == ["U1", "re: U1", "~U2", "~re: U2", "U2b", "re: U2b"]
    assert await listed(second, current_branch_only=True) == ["U1", "re: U1", "U2b", "re: U2b"]
    fork = (await second.ListMessages()).runs[-1]
    assert (fork.parent_run_id, fork.sibling_run_ids) == ("U1", ["U2", "U2b"])
    await second.SwitchBranch(run_id="U2")
    await second.stop()

    third = await host()
    assert await third.contents() == ["U1", "re: U1", "U2", "re: U2"]
    await third.say("U3")
    await third.SwitchBranch(message_id="U2b")
    await third.say("U3b")
    memories = [each["threadId"] for each in agent.inputs]
    assert memories[0] == memories[1] == memories[3] != memories[2] == memories[4]
    await third.SwitchBranch(run_id="U2")
    assert (await third.contents())[-1] == "re: U3"


async def test_the_state_follows_the_head(keep, agent):
    for number in (1, 2):
        agent.plays(*ev.run(ev.set_state(f"/k{number}", number)))
        await keep.say(f"U{number}", state={"lang": "en"} if number == 1 else {})
    await keep.Rollback(message_id="U2")
    assert await keep.state() == {"lang": "en", "k1": 1}
    await keep.Rollback(message_id="U1")
    assert await keep.state() == {}
    for _ in range(2):
        await keep.CancelRollback()
    assert await keep.state() == {"lang": "en", "k1": 1, "k2": 2}
    with refused("NO_ROLLBACK", "FAILED_PRECONDITION"):
        await keep.CancelRollback()


async def test_the_state_at_every_turn_of_a_long_thread(keep, agent):
    states = [
        {"log": ["x" * 100] * n, "turn": n // 3} if n % 11 else {"reset": n} for n in range(25)
    ]
    for number, state in enumerate(states):
        agent.plays(*ev.run(ev.state(state)))
        await keep.say(f"U{number}")
    for number in reversed(range(1, 25)):
        await keep.Rollback(message_id=f"U{number}")
        assert await keep.state() == states[number - 1]


async def test_a_state_of_null_is_a_state(keep, agent):
    for number, event in enumerate([ev.state(None), ev.set_state("/lost", 1), ev.state({"a": 1})]):
        agent.plays(*ev.run(event))
        await keep.say(f"U{number}")
    await keep.Rollback(message_id="U2")
    assert await keep.state() is None


async def test_a_tab_that_missed_a_rollback_revives_nothing(keep, agent):
    await keep.say("U1")
    await keep.say("U2", state={"k": 2})
    held = await keep.messages()
    await keep.Rollback(message_id="U2")
    with refused("STALE_REQUEST", 409):
        await keep.say(*held)
    events = await keep.say(*held, "U3", state={"k": 2})
    assert (ev.contents(agent.shown), agent.inputs[-1]["state"]) == (["U1", "re: U1", "U3"], {})
    assert ev.texts(events) == ["U1", "re: U1", "U3", "re: U3"]


async def test_a_rollback_stops_the_live_run_and_its_buffered_events_stay_off(host, agent):
    keep = await host(flush_interval=0.05)
    await keep.say("U1")
    agent.by_hand()
    viewer = await keep.start("U2")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "buffered"))
    await viewer.until_said("buffered")
    with refused("MESSAGE_NOT_FOUND", "NOT_FOUND"):
        await keep.Rollback(message_id="nothing")
    with refused("INVALID_ARGUMENT", naming="message_id"):
        await keep.Rollback(message_id="a")
    assert not call.hung_up.is_set()
    for _ in range(2):
        await keep.Rollback(message_id="U2", request_id="once")
    assert (await viewer.rest())[-1]["outcome"] == {"type": "cancelled"}
    await keep.stop()
    assert await listed(await host()) == ["U1", "re: U1", "~U2", "~buffered"]


async def test_regenerating_starts_from_the_state_that_the_turn_did(keep, agent):
    agent.plays(*ev.run(ev.set_state("/n", 1), *ev.text("a", "x")))
    await keep.say("U1", state={"lang": "en"})
    await keep.say("U1", state={"lang": "en", "n": 1})
    first, second = agent.inputs
    assert (without_tags(second), second["state"]) == (without_tags(first), {"lang": "en"})
    assert first["threadId"] != second["threadId"]
    assert await listed(keep) == ["~U1", "~x", "U1", "x"]


async def test_a_run_that_failed_before_any_message_is_listed_with_its_turn(keep, agent):
    agent.plays(ev.STARTED, ev.interrupted({"id": "q", "reason": "confirm"}))
    await keep.say("U1", runId="asks")
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="no luck"))
    await keep.say(runId="resumes", resume=[{"interruptId": "q", "status": "resolved"}])
    runs = (await keep.ListMessages()).runs
    assert [(r.run_id, r.error_message) for r in runs] == [("asks", ""), ("resumes", "no luck")]


async def test_an_older_message_is_a_conflict_unless_it_was_edited(keep, agent):
    for message in ("U1", "U2", "U3"):
        await keep.say(message)
    earlier = (await keep.messages())[:2]
    with refused("STALE_REQUEST", 409):
        await keep.say(*earlier, "U2")
    await keep.say(*earlier, ev.user("U2", "edited"))
    assert await keep.contents() == ["U1", "re: U1", "edited", "re: edited"]
    assert (await listed(keep))[2:6] == ["~U2", "~re: U2", "~U3", "~re: U3"]


@pytest.mark.parametrize("command", ["Rollback", "SwitchBranch"])
async def test_what_is_unknown_is_not_found(keep, command):
    with refused("THREAD_NOT_FOUND", "NOT_FOUND"):
        await getattr(keep, command)(message_id="U1")
    await keep.say("U1")
    with refused("MESSAGE_NOT_FOUND", "NOT_FOUND"):
        await getattr(keep, command)(message_id="U2")
    with refused("RUN_NOT_FOUND", "NOT_FOUND"):
        await keep.SwitchBranch(run_id="nothing")
