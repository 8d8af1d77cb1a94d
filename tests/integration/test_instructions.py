"""System and developer messages, as clients resend and change them."""

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import shows


def system(text, name=None):
    return {"id": name or text, "role": "system", "content": text}


async def conversation(keep):
    return [message for message in await keep.messages() if message["role"] != "system"]


@pytest.mark.parametrize("name", [None, "rules"], ids=["new ids", "one id"])
@pytest.mark.parametrize("context_messages", [0, 1])
async def test_the_latest_instruction_stands_first(host, agent, name, context_messages):
    keep = await host(context_messages=context_messages)
    for number in range(5):
        rules = system(f"It is {number} o'clock.", name)
        await keep.say(rules, *await conversation(keep), f"U{number}")
        for messages in (agent.shown, await keep.messages()):
            assert [m for m in messages if m["role"] == "system"] == [rules] == messages[:1]
    for number in range(5, 9):
        await keep.say(f"U{number}")
        assert agent.shown[0] == rules

    await keep.Rollback(message_id="U2")
    await keep.say("again")
    assert agent.shown[0]["content"] == "It is 1 o'clock."


async def test_a_request_with_the_conversation_states_text_and_places(keep, agent):
    await keep.say(system("first"), "U1")
    u1, a1 = await conversation(keep)
    stated = [u1, system("between"), a1, ev.user("U2"), system("last")]
    await keep.say(*stated)
    assert agent.shown == stated == (await keep.messages())[:-1]
    await keep.say("U2")  # A regenerate that says nothing of them has the same ones.
    assert agent.shown == stated
    await keep.say(*await conversation(keep), "U3")
    assert agent.shown == (await keep.messages())[:-1] == (await conversation(keep))[:-1]


async def test_a_request_with_only_new_messages_adds_and_updates(keep, agent):
    await keep.say(system("one", "a"), "U1")
    await keep.say(system("two", "b"), "U2")
    await keep.say(system("one, changed", "a"), "U3")
    expected = ["one, changed", "U1", "re: U1", "two", "U2", "re: U2", "U3"]
    assert ev.contents(agent.shown) == expected == (await keep.contents())[:-1]

    await keep.Rollback(message_id="U1")
    await keep.say(system("two", "b"), "U4")
    assert ev.contents(agent.shown)[-2:] == ["two", "U4"]


async def test_the_newest_turns_alone_do_not_take_instructions_away(keep, agent):
    await keep.say(system("rules"), "U1")
    await keep.say("U2")
    await keep.say(*(await conversation(keep))[-2:], "U3")
    assert agent.shown[0] == system("rules")


async def test_a_queued_request_states_them_when_it_runs(keep, agent):
    await keep.say(system("old"), "U1")
    _, call = await mid_text(keep, agent, "A2", "U2")
    await keep.start(system("new"), *await conversation(keep), "U3", if_busy="enqueue")
    await call.finish(ev.end("a"))
    await shows(keep, "new", "U1", "re: U1", "U2", "A2", "U3", "re: U3")
    assert ev.contents(agent.shown) == (await keep.contents())[:-1]


async def test_older_pages_and_a_joined_viewer_have_the_latest(keep, agent):
    await keep.say(system("old"), "U1")
    await keep.say("U2")
    watch = keep.WatchThread()
    await watch.until("MESSAGES_SNAPSHOT")
    await keep.say(system("new"), *await conversation(keep), "U3")
    assert ev.texts((await watch.until_said("re: U3")).events)[0] == "new"
    newest = await keep.messages(limit=4)
    assert ev.contents(newest) == ["U2", "re: U2", "U3", "re: U3"]
    assert await keep.contents(before="U2") == ["new", "U1", "re: U1"]
    assert await keep.contents(before="new") == []
    listed = (await keep.ListMessages()).messages
    assert [each.message.id for each in listed] == ev.ids(await keep.messages())
    marked = await keep.messages(lifecycle=True, metadata=True)
    assert ev.ids(marked)[:2] == ["new", "U1"]
    assert marked[2]["activityType"] == "RUN_STARTED"


async def test_a_snapshot_neither_removes_them_nor_brings_old_ones_back(keep, agent):
    await keep.say(system("old"), "U1")
    old = agent.inputs[0]["messages"][0]
    agent.script = lambda given: ev.run(ev.snapshot(old, *given["messages"][1:]))
    await keep.say(system("new"), *await conversation(keep), "U2")
    await keep.say("U3")
    assert ev.contents(agent.shown) == ["new", "U1", "re: U1", "U2", "U3"]
