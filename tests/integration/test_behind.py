"""Requests that lack the newest turns on purpose, and repeats that must not be taken for those."""

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import SseStream, refused, shows
from threadkeep.v1.run_service_pb2 import BEHIND_BRANCH


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def branch(keep, *messages, if_busy="reject", **body):
    query = {"behind": "branch", "if_busy": if_busy}
    return await SseStream(await keep.post("/", body | {"messages": messages}, query)).rest()


async def turns(keep, agent, count):
    for number in range(1, count + 1):
        agent.plays(*ev.run(ev.state({"n": number}), *ev.text(f"A{number}", f"A{number}")))
        await keep.say(f"U{number}", runId=f"r{number}")
    agent.script = echo
    return await keep.messages()


@pytest.mark.parametrize(
    ("kept", "said", "shown", "state"),
    [
        (2, ["new"], "U1 A1 new", {"n": 1}),
        (3, [], "U1 A1 U2", {"n": 1}),
        (1, [], "U1", {}),
        (0, ["new"], "new", {}),
        (4, [], "U1 A1 U2 A2", {"n": 2}),
    ],
)
async def test_it_forks_where_the_request_ends(keep, agent, kept, said, shown, state):
    held = await turns(keep, agent, 3)
    await branch(keep, *held[:kept], *map(ev.user, said), state={"n": 3})
    assert (ev.contents(agent.shown), agent.inputs[-1]["state"]) == (shown.split(), state)
    assert agent.inputs[-1]["threadId"] != agent.inputs[0]["threadId"]
    assert (await keep.contents())[:-1] == shown.split()
    await keep.SwitchBranch(run_id="r3")
    assert await keep.messages() == held


async def test_a_request_that_is_not_behind_does_not_fork(keep, agent):
    held = await turns(keep, agent, 2)
    await branch(keep, *held, ev.user("U3"), state={"n": 9})
    assert agent.inputs[-1]["threadId"] == agent.inputs[0]["threadId"]
    assert agent.inputs[-1]["state"] == {"n": 9}


async def test_it_goes_on_from_another_branch_and_minds_how_that_ended(keep, agent):
    agent.plays(ev.STARTED, *ev.text("ask", "Sure?"), ev.interrupted({"id": "i", "reason": "ok"}))
    await keep.say("U1")
    held, agent.script = await keep.messages(), echo
    await keep.say("U1")
    await keep.Run(input={"messages": held}, text="U2", behind=BEHIND_BRANCH).rest()
    assert await keep.contents() == ["U1", "Sure?", "U2", "re: U2"]
    assert len({each["threadId"] for each in agent.inputs}) == 3


async def test_an_answer_to_a_frontend_result_is_reloaded(keep, agent):
    agent.plays(*ev.run(*ev.call("c", "{}")))
    await keep.say("U1", tools=[{"name": "search", "description": ""}])
    agent.script = echo
    await keep.say(ev.tool("c", "red"))
    held = await keep.messages()
    await branch(keep, *held[:-1])
    assert agent.shown == held[:-1]
    assert await keep.contents() == ev.contents(held)


async def test_a_fork_is_never_queued_and_may_interrupt(keep, agent):
    held = await turns(keep, agent, 1)
    await mid_text(keep, agent, message="U2")
    for request in ([*held, ev.user("new")], held[:1]):
        with refused("THREAD_BUSY"):
            await branch(keep, *request, if_busy="enqueue")
    await branch(keep, *held, ev.user("new"), if_busy="interrupt")
    assert await keep.contents() == ["U1", "A1", "new", "re: new"]


async def test_other_values_are_refused(keep):
    with refused("INVALID_ARGUMENT", 400, "behind"):
        await keep.post("/", {"messages": [ev.user("U1")]}, {"behind": "fork"})
    with refused("INVALID_ARGUMENT", naming="behind"):
        await keep.Run(text="U1", behind=7).rest()


async def test_enqueue_with_a_message_id_again_changes_nothing(keep, agent):
    async def again(name, content=None):
        reply = await keep.Enqueue(input={"messages": [ev.user(name, content)]})
        return reply.item.id, reply.sent

    _, call = await mid_text(keep, agent, runId="r")
    for text in ("U2", "gone"):
        await keep.enqueue(text)
    await keep.RemoveItem(item_id="gone")
    assert await again("U1") == await again("U1", "changed") == ("r", True)
    assert await again("U2") == ("U2", False)
    assert await again("gone") == ("gone", False)
    await call.finish(ev.end("a"))
    await shows(keep, "U1", "partial", "U2", "re: U2")
    assert await again("U1") == ("r", True)
    assert await again("U2") == await again("U2", "changed") == ("U2", True)
    await keep.Rollback(message_id="U2")
    assert await again("U2") == ("U2", True)
    assert len(agent.inputs) == 2
    assert await keep.contents() == ["U1", "partial"]


async def test_so_does_enqueue_with_a_result_again(keep, agent):
    agent.plays(*ev.run(*ev.call("c", "{}")))
    await keep.say("U1")
    agent.script = echo
    await keep.say(ev.tool("c"), runId="r")
    reply = await keep.Enqueue(input={"messages": [ev.tool("c")]})
    assert (reply.item.id, reply.sent, len(agent.inputs)) == ("r", True, 2)
