"""One stream keeps a tab in step, on the instance that does the work or on another."""

import tracemalloc

import pytest

from tests.support import events as ev
from tests.support.agent import echo
from tests.support.client import refused


@pytest.fixture(params=["same instance", "another instance"])
async def tab(request, keep, host):
    return keep if request.param == "same instance" else await host()


def showing(*texts):
    return lambda events: ev.texts(events) == list(texts) and events[-1]["type"] == "RUN_FINISHED"


def latest(watch, field):
    return [getattr(each, field) for each in watch.responses if each.HasField(field)][-1]


async def test_a_watcher_sees_runs_queue_changes_and_rollbacks(keep, tab, agent):
    watch = await tab.WatchThread().until("RUN_FINISHED")
    agent.by_hand()
    await keep.start("U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "one "))
    await watch.until_said("one")

    await keep.enqueue("Q1")
    await keep.EditItem(item_id="Q1", text="edited")
    await keep.UpdateThread(title="Named")
    await watch.until(lambda _: latest(watch, "thread").title == "Named")
    assert [item.text for item in latest(watch, "queue").items] == ["edited"]

    agent.script = echo
    await call.finish(ev.delta("a", "two"), ev.end("a"))
    await watch.until(showing("U1", "one two", "edited", "re: edited"))
    assert ev.kinds(watch.events).count("MESSAGES_SNAPSHOT") == 1
    assert not latest(watch, "queue").items

    await keep.Rollback(message_id="Q1")
    await watch.until(showing("U1", "one two"))
    await keep.CancelRollback()
    await watch.until(showing("U1", "one two", "edited", "re: edited"))
    await keep.say(ev.user("U1", "anew"))
    await watch.until(showing("anew", "re: anew"))
    await keep.DeleteThread()
    await watch.until(showing())
    await keep.say("U9")
    await watch.until(showing("U9", "re: U9"))


async def test_a_watcher_resumes_where_it_left(keep, tab):
    await keep.say("U1")
    before = await tab.WatchThread().until("RUN_FINISHED")
    before.drop()
    await keep.say("U2", state={"s": 1})
    after = await tab.WatchThread(cursor=before.cursor).until("RUN_FINISHED")
    assert ev.texts(before.events + after.events) == ["U1", "re: U1", "U2", "re: U2"]
    assert ev.kinds(after.events)[:3] == ["RUN_STARTED", "STATE_DELTA", "TEXT_MESSAGE_START"]


async def test_a_watcher_is_told_to_go_elsewhere_on_shutdown(keep):
    watch = await keep.WatchThread().until("RUN_FINISHED")
    await keep.core.drain()
    with refused("SHUTTING_DOWN", "UNAVAILABLE"):
        await watch.rest()


async def test_an_idle_watcher_keeps_no_history_in_memory(host):
    keep = await host(pool_size=1)  # The driver keeps each connection's last result.
    await keep.say(ev.user("U", "x" * 500_000))
    await keep.messages()
    tracemalloc.start()
    try:
        calls = [keep.WatchThread().call for _ in range(10)]
        for call in calls:
            while (await call.read()).ByteSize():
                pass
        assert tracemalloc.get_traced_memory()[0] < 2_000_000
    finally:
        tracemalloc.stop()
