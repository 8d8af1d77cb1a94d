"""What is left out of the agent's input once it is too large."""

import base64
import json
import random
from itertools import pairwise

import pytest

from tests.integration.test_agent_view import RULES, Checkpointer, turns
from tests.support import events as ev
from tests.support.agent import echo
from threadkeep import limits


def omitted(run_input):
    return run_input["forwardedProps"]["threadkeep"]["omitted"]


def size(run_input):
    return len(json.dumps(run_input["messages"], separators=(",", ":")))


@pytest.mark.parametrize("in_parts", [False, True])
async def test_a_huge_result_is_shortened_once_its_turn_is_over(keep, agent, in_parts):
    huge = f"start{'x' * 1_600_000}end"
    content = [{"type": "text", "text": huge}] if in_parts else huge
    copy = ev.state({"messages": [{"type": "tool", "content": content}], "todos": [1]})
    asking = ev.interrupted({"id": "i", "reason": "confirm"})
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.result("c", content), copy, asking)
    await keep.say("U1")
    agent.script = echo
    await keep.say(resume=[{"interruptId": "i", "status": "resolved"}])
    assert agent.shown[-1]["content"] == content

    await turns(keep, [2, 3])
    first, second = agent.inputs[-2:]
    assert (len(json.dumps(second)) < 10_000, omitted(second)) == (True, 0)
    assert second["messages"][:-2] == first["messages"]
    assert all(part in json.dumps(agent.shown[2]) for part in ("startx", "left out", "xend"))
    assert second["state"] == {"messages": [], "todos": [1]}
    assert content in await keep.contents()


async def test_subagents_messages_go_before_any_turn_does(host, agent):
    keep, by = await host(context_kib=8), {"subagentRunId": "s"}
    begun, ended = ev.event("SUBAGENT_STARTED", name="n", **by), ev.event("SUBAGENT_FINISHED", **by)
    own = [*ev.text("s1", "x" * 9000, **by), *ev.call("inner", "{}", **by), ev.result("inner")]
    agent.plays(*ev.run(*ev.call("c", "{}"), begun, *own, ev.result("c", "R1") | by, ended))
    await keep.say("U1")
    agent.script = echo
    await keep.say("U2")
    assert (ev.contents(agent.shown), omitted(agent.inputs[-1])) == (["U1", None, "R1", "U2"], 3)


@pytest.mark.parametrize("has_memory", [False, True])
async def test_old_turns_are_cut_deep_and_seldom(host, agent, has_memory):
    keep = await host(context_kib=16)
    model = Checkpointer(answer=lambda number: number * 400)
    agent.script = model if has_memory else lambda _: ev.run(*ev.text("a", "x" * 800))
    await keep.say(RULES, "U10")
    await turns(keep, range(11, 50))
    history = await keep.contents()
    assert len(history) == 81
    for number, each in enumerate(agent.inputs):
        assert size(each) <= 16 * 1024
        assert ev.contents(each["messages"]) == [
            "Be brief.",
            *history[1 + omitted(each) : 2 * number + 2],
        ]
    cuts = sum(a["messages"] != b["messages"][:-2] for a, b in pairwise(agent.inputs))
    assert 1 <= cuts <= 3
    assert (await keep.ListRuns()).runs[0].omitted_messages == omitted(agent.inputs[-1]) > 0
    if has_memory:
        assert model.prompts[-1] == history[:-1]

    await keep.stop()
    await (await host(context_kib=0)).say("U50")
    assert ev.contents(agent.shown) == [*history, "U50"]


async def test_the_current_turn_is_never_cut(host, agent):
    keep = await host(context_kib=1)
    await keep.say("U1")
    await keep.say(long := ev.user("U2", "x" * 5000))
    assert (agent.shown, omitted(agent.inputs[-1])) == ([long], 2)


@pytest.mark.parametrize("photo_bytes", [200_000, 300_000], ids=["inline", "by reference"])
async def test_attachments_have_a_budget_of_their_own(keep, agent, monkeypatch, photo_bytes):
    monkeypatch.setattr(limits, "ATTACHED_BYTES", 5 * photo_bytes)
    counts = []
    agent.script = lambda _: ev.run(*ev.text("a", "A"))
    for number in range(7):
        data = base64.b64encode(random.Random(number).randbytes(photo_bytes - 10)).decode()
        image = {
            "type": "image",
            "source": {"type": "data", "value": data, "mimeType": "image/png"},
        }
        await keep.say(asked := ev.user(f"U{number}", [image]))
        assert agent.shown[-1] == asked
        counts.append(sum(message["role"] == "user" for message in agent.shown))
    assert counts == [1, 2, 3, 4, 5, 3, 4]
