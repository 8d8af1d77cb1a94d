import asyncio
import json

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.attachments import bytes_at, photo, showing, sources_in
from tests.support.client import refused
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until


def added(message, author="", seconds=None):
    time = None if seconds is None else {"seconds": seconds}
    return {"message": {"extra_json": json.dumps(message)}, "author": author, "create_time": time}


def add(keep, *messages, **fields):
    return keep.AddMessages(
        messages=[m if "message" in m else added(m) for m in messages], **fields
    )


async def test_a_finished_conversation_is_stored_with_its_authors_and_times(keep, agent):
    messages = [
        {"id": "s", "role": "system", "content": "Be brief."},
        ev.user("U1"),
        ev.caller("A1", "c"),
        ev.tool("c"),
        ev.assistant("A2", "Done."),
        ev.user("U2"),
    ]
    given = [added(each, "sam" * (each["id"] == "A2"), 1000 + n) for n, each in enumerate(messages)]
    response = await add(keep, *given)
    thread = response.thread
    assert (response.added_count, thread.title) == (6, "U1")
    assert (thread.create_time.seconds, thread.update_time.seconds) == (1000, 1005)
    assert await keep.messages() == messages
    listed = (await keep.ListMessages()).messages
    assert [each.create_time.seconds for each in listed] == list(range(1000, 1006))
    assert [each.author for each in listed[1:]] == [
        "anonymous",
        "default",
        "default",
        "sam",
        "anonymous",
    ]
    assert (await keep.GetUsage()).total.runs == len(agent.inputs) == 0

    assert (await add(keep, *given, ev.assistant("A3", "More."))).added_count == 1
    await keep.say("U3")
    assert agent.shown == [*messages, ev.assistant("A3", "More."), ev.user("U3")]
    await keep.Rollback(message_id="U2")
    assert await keep.messages() == messages[:-1]
    assert (await add(keep, *given)).added_count == 0


async def test_the_agent_keeps_its_memory_and_is_told_what_it_missed(keep, agent):
    await keep.say("U1")
    await add(keep, ev.assistant("H1", "A person here."))
    await add(keep, ev.user("U2"), ev.assistant("H2", "Refunded."))
    await keep.say("U3")
    first, second = agent.inputs
    assert second["threadId"] == first["threadId"]
    assert ev.contents(agent.shown) == ["U1", "re: U1", "A person here.", "U2", "Refunded.", "U3"]
    recap = json.loads(second["context"][0]["value"])
    assert ev.contents(recap) == ["A person here.", "U2", "Refunded."]

    # A memory that has gone on along another branch is of no use.
    await keep.Rollback(message_id="U2")
    await add(keep, ev.assistant("H3", "Instead."))
    await keep.say("U4")
    assert agent.inputs[-1]["threadId"] != first["threadId"]


async def test_an_agent_that_reads_only_the_last_message_hears_of_them(host, agent):
    keep = await host(agent_reads=["last"])
    await keep.say("U1")
    await add(keep, ev.assistant("H1", "A person here."))
    await keep.say("U2")
    assert "A person here." in agent.inputs[-1]["messages"][-1]["content"]


async def test_it_waits_behind_a_live_run_on_any_instance_and_viewers_get_it(host, agent):
    first, second = await host(), await host()
    _, call = await mid_text(first, agent)
    watch = first.WatchThread()
    await watch.until("MESSAGES_SNAPSHOT")
    adding = asyncio.ensure_future(add(second, ev.assistant("H1", "A person here.")))
    await until(lambda: second.core.threads.signals.watched)
    await call.finish(ev.delta("a", " done"), ev.end("a"))
    await adding
    expected = ["U1", "partial done", "A person here."]
    await watch.until(lambda events: ev.texts(events) == expected)
    assert ev.kinds(watch.events).count("MESSAGES_SNAPSHOT") == 1
    assert await second.contents() == expected


async def test_it_ends_a_wait_as_a_new_message_does(keep, agent):
    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted({"id": "i", "reason": "approval"}))
    await keep.say("U1")
    await add(keep, ev.assistant("H1", "I did it by hand."))
    with refused("NOT_WAITING"):
        await keep.Run(approve=True).rest()
    agent.plays(*ev.run())
    await keep.say("U2")
    assert [each["role"] for each in agent.shown] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert agent.inputs[0]["threadId"] != agent.inputs[1]["threadId"]


async def test_attachments_are_kept_and_a_retry_adds_nothing(keep):
    for _ in range(2):
        await add(
            keep, showing("U1", photo(1)), {"role": "assistant", "content": "Nice."}, request_id="r"
        )
    messages = await keep.messages()
    assert (len(messages), await bytes_at(keep, *sources_in(messages))) == (2, photo(1))


@pytest.mark.parametrize(
    ("bad", "naming"),
    [
        (added({"role": "robot", "content": "x"}), "messages[1].role"),
        (added({"role": "tool", "content": "x"}), "messages[1].toolCallId"),
        (added(ev.user("U1", "again")), "messages[1].id"),
        (added(ev.user("U2"), seconds=2**40), "messages[1].create_time"),
        (added(ev.user("U2"), seconds=-5), "messages[1].create_time"),
    ],
)
async def test_one_bad_message_is_named_and_none_is_stored(keep, bad, naming):
    with refused("INVALID_ARGUMENT", naming=naming):
        await add(keep, ev.user("U1"), bad)
    assert not (await keep.ListThreads()).threads


async def test_it_is_not_for_end_users(host):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    with refused("FORBIDDEN"):
        await add(keep, ev.assistant("A1", "Forged."))
