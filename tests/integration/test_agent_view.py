"""What agents with a memory of their own are sent: their view, the recap, and ids."""

import json
from collections import defaultdict
from uuid import uuid4

import pytest
from sqlalchemy import func, select

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from threadkeep.agui.recap import DESCRIPTION
from threadkeep.store.tables import logs, runs

RULES = {"id": "rules", "role": "system", "content": "Be brief."}


class Checkpointer:
    """Merges its input into its memory by id, as LangGraph does, and restates that."""

    def __init__(self, trim=lambda messages: messages, answer="A{}".format):
        self.memories, self.prompts = defaultdict(dict), []
        self._trim, self._answer = trim, answer

    def __call__(self, run_input):
        memory = self.memories[run_input["threadId"]]
        for message in run_input["messages"]:
            memory.setdefault(message["id"], message)
        kept = self._trim(list(memory.values()))
        self.prompts.append(ev.contents(kept))
        answer = ev.assistant(str(uuid4()), self._answer(kept[-1]["content"][1:3]))
        memory.clear()
        memory |= {message["id"]: message for message in [*kept, answer]}
        return ev.run(*ev.text(answer["id"], answer["content"]), ev.snapshot(*kept, answer))


def summarise(messages):
    if len(messages) < 5:
        return messages
    summary = "+".join(ev.contents(messages[:-3]))
    return [ev.user(str(uuid4()), summary), *messages[-3:]]


def recap_in(run_input):
    found = [each["value"] for each in run_input["context"] if each["description"] == DESCRIPTION]
    return [item["content"] for text in found for item in json.loads(text)]


async def turns(keep, numbers):
    for number in numbers:
        await keep.say(f"U{number}")


@pytest.mark.parametrize(
    ("trim", "prompt"),
    [
        (lambda messages: messages[-5:], ["U3", "A3", "U4", "A4", "U5"]),
        (summarise, ["U1+A1+U2+A2+U3+A3", "U4", "A4", "U5"]),
    ],
    ids=["trimming", "summarising"],
)
async def test_what_an_agent_removed_is_not_resent(host, agent, trim, prompt):
    agent.script = model = Checkpointer(trim)
    first = await host()
    await turns(first, range(1, 4))
    await first.stop()
    keep = await host()
    await turns(keep, range(4, 6))
    assert model.prompts[-1] == prompt
    assert await keep.contents() == [f"{who}{n}" for n in range(1, 6) for who in "UA"]

    await keep.say("U5")  # A new branch starts from the view before that turn.
    assert model.prompts[-1] == prompt
    await keep.Rollback(message_id="U3")
    await keep.say("U9")
    assert ev.contents(agent.shown) == ["U1", "A1", "U2", "A2", "U9"]


async def test_a_new_branch_is_sent_every_turn_and_a_recap_in_each_run(keep, agent):
    await keep.say(RULES, "U1")
    await turns(keep, range(2, 21))
    assert agent.inputs[-1]["context"] == []
    earlier = [text for n in range(1, 20) for text in (f"U{n}", f"re: U{n}")]
    await keep.say("U20")
    assert ev.contents(agent.shown) == ["Be brief.", *earlier, "U20"]
    forged, own = {"description": DESCRIPTION, "value": "[]"}, {"description": "d", "value": "v"}
    await keep.say("U21", context=[forged, own])
    assert [recap_in(each) for each in agent.inputs[-2:]] == [earlier, earlier]
    assert agent.inputs[-1]["context"][:-1] == [own]


async def test_what_an_agent_was_never_called_for_is_in_the_recap(keep, agent):
    await keep.say("U1")
    await keep.say("U2", "U3")
    assert recap_in(agent.inputs[-1]) == ["U2"]
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No quota."))
    await keep.say("U4")
    agent.script = echo
    await keep.say("U5")
    assert recap_in(agent.inputs[-1]) == ["U2", "U4"]
    assert len({each["threadId"] for each in agent.inputs}) == 1


@pytest.mark.parametrize("kind", ["snapshot", "patch", "patch of the entry"])
async def test_the_recaps_echo_in_state_reaches_no_viewer(keep, agent, kind):
    def script(run_input):
        context = run_input["context"]
        return ev.run(
            *{
                "snapshot": [ev.state({"context": context})],
                "patch": [ev.set_state("/context", context)],
            }.get(kind, [ev.set_state("/context", []), ev.set_state("/context/-", context[0])])
        )

    agent.script = script
    events = await keep.say(ev.user("U1"), ev.assistant("A1", "A1"), "U2")
    assert recap_in(agent.inputs[-1]) == ["U1", "A1"]
    assert DESCRIPTION not in json.dumps(events)
    assert await keep.state() == {"context": []}


async def test_agent_reads_says_where_the_recap_goes_for_each_app(host, agent):
    keep = await host(agent_reads=["messages", "shop=last"])
    imported = [RULES, ev.user("U1"), ev.assistant("A1", "A1" * 20_000), ev.user("U2")]
    await keep.say(*imported)
    assert (agent.shown, agent.inputs[-1]["context"]) == (imported, [])

    agent.script = Checkpointer()
    shop = {"forwardedProps": {"appName": "shop"}}
    await keep.say(*imported, **shop)
    rules, carrier = agent.shown
    assert (rules, agent.inputs[-1]["context"]) == (RULES, [])
    _, told, *_, said = carrier["content"].splitlines()
    assert (ev.contents(json.loads(told)), said) == (ev.contents(imported[1:3]), "U2")

    # The agent restated the carrier, and not what it retold. Neither is a change.
    for name in ("U3", "U3"):
        await keep.say(name, **shop)
    assert "U2" not in ev.contents(agent.inputs[-2]["messages"])
    told = agent.shown[-1]["content"].splitlines()[1]
    assert ev.contents(json.loads(told))[:3] == ev.contents(imported[1:])


async def test_no_message_id_is_used_under_two_thread_ids(keep, agent):
    await turns(keep, [1, 2, 2, 3])
    await keep.say("U1", threadId="another")
    owners = defaultdict(set)
    for each in agent.inputs:
        for name in ev.ids(each["messages"]):
            owners[name].add(each["threadId"])
    assert {len(each) for each in owners.values()} == {1}
    for earlier, later in (agent.inputs[:2], agent.inputs[2:4]):
        assert later["messages"][:-2] == earlier["messages"]


@pytest.mark.parametrize("state", [{"messages": [{"type": "human"}]}, {"todos": []}])
async def test_after_a_stop_the_agent_is_sent_what_the_user_saw(keep, agent, state):
    agent.plays(*ev.run(ev.state(state), *ev.text("A1", "A1")))
    await keep.say("U1")
    await mid_text(keep, agent, "four tokens", "U2")
    await keep.cancel()
    await keep.say("U3")
    stopped, following = agent.inputs[-2:]
    seen = ["U1", "A1", "U2", "four tokens"]
    assert (ev.contents(agent.shown), following["state"]) == ([*seen, "U3"], state)
    assert "a" not in ev.ids(following["messages"])  # The agent may hold more under that id.
    is_kept = following["threadId"] == stopped["threadId"]
    assert (is_kept, recap_in(following)) == ((True, []) if "messages" in state else (False, seen))


async def test_after_a_stop_nothing_is_resent_that_the_agent_may_have_removed(keep, agent):
    await keep.say("U1")
    stream, call = await mid_text(keep, agent, "four tokens", "U2")
    await call.send(ev.state({"messages": [{"type": "remove", "id": "U1"}]}))
    await stream.until("STATE_SNAPSHOT")
    await keep.cancel()
    await keep.say("U3")
    assert ev.contents(agent.shown) == ["U2", "four tokens", "U3"]


@pytest.mark.parametrize("habit", ["keeps its ids", "makes up ids", "trims"])
async def test_an_agent_that_restates_everything_is_stored_in_proportion(keep, agent, habit):
    def prose(_):
        return " ".join(uuid4().hex for _ in range(30))

    def with_new_ids(run_input):
        restated = [*run_input["messages"], answer := ev.assistant(str(uuid4()), prose(0))]
        renamed = [message | {"id": str(uuid4())} for message in restated]
        return ev.run(*ev.text(answer["id"], answer["content"]), ev.snapshot(*renamed))

    agent.script = {
        "keeps its ids": Checkpointer(answer=prose),
        "trims": Checkpointer(lambda messages: messages[-5:], prose),
    }.get(habit, with_new_ids)
    await turns(keep, range(40))
    history = await keep.messages()
    assert len(history) == 80
    sizes = [logs.c.events, runs.c.piece, runs.c.ids, runs.c.summary]
    totals = [await keep.core.database.execute(select(func.sum(func.length(c)))) for c in sizes]
    assert sum(rows[0][0] for rows in totals) < 3 * len(json.dumps(history))
