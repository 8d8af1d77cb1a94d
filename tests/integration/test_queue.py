import asyncio
from itertools import pairwise

import pytest

from tests.support import events as ev
from tests.support.agent import echo, without_tags
from tests.support.client import reason_of, refused
from tests.support.waiting import until
from threadkeep import limits
from threadkeep.v1.threads_pb2 import RUN_STATUS_LIVE

QUESTION = {"id": "i", "reason": "approval"}
YES = [{"interruptId": "i", "status": "resolved", "payload": True}]


async def busy(keep, agent, *queued, **body):
    """Start U1 and queue messages behind it. Those are answered at once when they run."""
    agent.by_hand()
    await keep.start("U1", **body)
    call = await agent.next_call()
    await call.send(ev.STARTED)
    agent.script = echo
    for text in queued:
        assert not (await keep.enqueue(text, thread_id=body.get("threadId", "t"))).sent
    return call


def asked(agent):
    return [[m["content"] for m in i["messages"] if m["role"] == "user"][-1] for i in agent.inputs]


async def settled(keep, **fields):
    """Wait until the thread has no live run and no due item."""

    async def is_settled():
        thread = await keep.thread(**fields)
        return thread.status != RUN_STATUS_LIVE and (thread.queue_held or not thread.queue_length)

    await until(is_settled)


async def test_queues_drain_once_and_in_order_with_no_client(keep, agent):
    calls = [await busy(keep, agent, f"{t}1", f"{t}2", threadId=t) for t in "ab"]
    assert await keep.contents({"threadId": "a"}) == ["U1"]
    await keep.session.close()
    for call in calls:
        await call.finish()
    await until(lambda: len(agent.inputs) == 6)
    for t in "ab":
        await settled(keep, thread_id=t)
        assert [text for text in asked(agent) if text[0] == t] == [f"{t}1", f"{t}2"]
        _, second, first = (await keep.ListRuns(thread_id=t)).runs
        assert second.start_time.ToMilliseconds() - first.end_time.ToMilliseconds() >= 99


async def test_an_item_keeps_all_but_its_state(keep, agent):
    call = await busy(keep, agent, state={"a": 1})
    image = {"type": "image", "source": {"type": "url", "value": "https://example.com/a.png"}}
    kept = {
        "tools": [{"name": "pick", "description": "d", "parameters": {"type": "object"}}],
        "context": [{"description": "page", "value": "home"}],
    }
    message = ev.user("Q", [{"type": "text", "text": "old"}, image])
    run_input = kept | {"messages": [message], "forwardedProps": {"m": 1}, "state": {"b": 2}}
    item = (await keep.Enqueue(input=run_input)).item
    assert (await keep.EditItem(item_id=item.id, text="new")).item.text == "new"
    await call.finish()
    await until(lambda: len(agent.inputs) == 2)
    sent = agent.inputs[1]
    assert without_tags(sent)[-1] == ev.user("Q", [{"type": "text", "text": "new"}, image])
    assert ({key: sent[key] for key in kept}, sent["forwardedProps"]["m"]) == (kept, 1)
    assert (sent["runId"], sent["state"]) == (item.id, {"a": 1})


async def test_items_are_edited_moved_and_removed(keep, agent):
    call = await busy(keep, agent, "Q1", "Q2", "Q3", "Q4")
    await keep.MoveItem(item_id="Q3", index=0)
    await keep.MoveItem(item_id="Q1", index=99)
    await keep.RemoveItem(item_id="Q2")
    await keep.EditItem(item_id="Q4", input={"messages": [ev.user("other", "replaced")]})
    assert await keep.queue() == ["Q3", "replaced", "Q1"]
    for name, fields in [
        ("RemoveItem", {}),
        ("MoveItem", {}),
        ("SendNow", {}),
        ("EditItem", {"text": "x"}),
    ]:
        with refused("ITEM_NOT_FOUND", "NOT_FOUND"):
            await getattr(keep, name)(item_id="Q2", **fields)
    with refused("INVALID_ARGUMENT", naming="in use"):
        await keep.EditItem(item_id="Q1", input={"messages": [ev.user("U1")]})
    await call.finish()
    await settled(keep)
    await keep.say("Q2", "Q4", "U2")
    assert asked(agent) == ["U1", "Q3", "replaced", "Q1", "U2"]
    assert {"Q2", "Q4"}.isdisjoint(await keep.contents())
    with refused("ITEM_SENT", "FAILED_PRECONDITION"):
        await keep.RemoveItem(item_id="Q1")


async def test_commands_are_safe_to_retry(keep, agent):
    await busy(keep, agent, "Q1", "Q2")
    for _ in range(2):
        assert (await keep.Enqueue(text="Q3", request_id="add")).item.text == "Q3"
        await keep.RemoveItem(item_id="Q1", request_id="remove")
    await keep.MoveItem(item_id="add", index=0, request_id="move")
    await keep.EditItem(item_id="Q2", text="first", request_id="edit")
    await keep.MoveItem(item_id="add", index=1)
    await keep.EditItem(item_id="Q2", text="second")
    await keep.MoveItem(item_id="add", index=0, request_id="move")
    await keep.EditItem(item_id="Q2", text="first", request_id="edit")
    assert await keep.queue() == ["second", "Q3"]
    for _ in range(2):
        await keep.SendNow(item_id="add", request_id="now")
    await settled(keep)
    assert (await keep.Enqueue(text="Q3", request_id="add")).sent
    assert asked(agent) == ["U1", "Q3", "second"]


@pytest.mark.parametrize("how", ["stop", "failure", "rollback"])
async def test_the_queue_holds_until_the_next_success(keep, agent, how):
    call = await busy(keep, agent, "Q1")
    waiting = keep.Run(text="Q2", request_id="Q2", if_busy="IF_BUSY_ENQUEUE")
    await waiting.read()
    assert waiting.responses[0].item_id == "Q2"
    if how == "failure":
        call.close()
    else:
        await (keep.cancel() if how == "stop" else keep.Rollback(message_id="U1"))
    with refused("ITEM_HELD", "ABORTED", "'Q2'"):
        await waiting.rest()
    assert (await keep.ListQueue()).held
    assert (await keep.enqueue("U2")).sent
    await settled(keep)
    assert asked(agent) == ["U1", "U2", "Q1", "Q2"]


async def test_a_due_item_makes_the_thread_busy_and_can_be_held(host, agent):
    keep = await host(queue_delay=3600)
    await (await busy(keep, agent, "Q1")).finish()
    await keep.history()
    with refused("THREAD_BUSY", 409):
        await keep.say("U2")
    assert not (await keep.enqueue("Q2")).sent
    assert (await keep.cancel())["runId"] == "Q1"
    assert (await keep.thread()).queue_held


async def test_a_due_item_runs_after_a_restart(host, agent):
    first = await host(queue_delay=3600)
    await (await busy(first, agent, "Q1")).finish()
    await first.history()
    await first.stop()
    await settled(await host())
    assert asked(agent) == ["U1", "Q1"]


async def test_a_stock_client_that_enqueues_streams_in_its_turn(keep, agent, oracle):
    call = await busy(keep, agent)
    await call.send(ev.start("a"), ev.delta("a", "half"))
    await (await keep.join()).until(lambda events: "half" in ev.texts(events))
    client = oracle.client()
    await client.run(f"{keep.url}/history?follow=false")
    queued = client.start(f"{keep.url}/?if_busy=enqueue", ev.user("Q1"))
    removed = await keep.start("Q2", runId="Q2", if_busy="enqueue")
    await until(lambda: has_items(keep, 2))
    await keep.RemoveItem(item_id="Q2")
    [error] = await removed.rest()
    assert (error["code"], "'Q2'" in error["message"]) == ("ITEM_REMOVED", True)
    await call.finish(ev.delta("a", " and half"), ev.end("a"))
    held = (await queued.result())["messages"]
    assert ev.contents(held) == ["U1", "half and half", "Q1", "re: Q1"]


async def has_items(keep, count):
    return len(await keep.queue()) == count


async def test_interrupt_stops_the_live_run_and_goes_first(keep, agent):
    call = await busy(keep, agent)
    waiting = await keep.start("Q1", if_busy="enqueue")
    with refused("INVALID_ARGUMENT"):
        await keep.say({"role": "user"}, if_busy="interrupt")
    assert not call.hung_up.is_set()
    assert ev.said(await keep.say("U2", if_busy="interrupt", state={"s": 1})) == "re: U2"
    assert ev.said(await waiting.rest()) == "re: Q1"
    assert (asked(agent), agent.inputs[1]["state"]) == (["U1", "U2", "Q1"], {"s": 1})


@pytest.mark.parametrize("turns", [None, 0, 1, 3, 10, 30, 100])
async def test_send_now_also_just_as_the_run_ends(host, agent, turns):
    keep = await host(queue_delay=0.001)
    call = await busy(keep, agent, "Q1", "Q2", "Q3")
    if turns is not None:
        await call.finish()
        for _ in range(turns):
            await asyncio.sleep(0)
    [outcome] = await asyncio.gather(keep.SendNow(item_id="Q2"), return_exceptions=True)
    assert not isinstance(outcome, Exception) or reason_of(outcome) == "ITEM_SENT"
    await settled(keep)
    runs = (await keep.ListRuns()).runs[::-1]
    assert [run.run_id for run in runs[1:]] in (["Q2", "Q1", "Q3"], ["Q1", "Q2", "Q3"])
    assert turns is not None or runs[1].run_id == "Q2"
    assert asked(agent).count("Q2") == 1
    assert all(a.end_time.ToDatetime() <= b.start_time.ToDatetime() for a, b in pairwise(runs))


@pytest.mark.parametrize("turns", [0, 2, 5, 10, 20, 50, 200])
@pytest.mark.parametrize("command", ["EditItem", "RemoveItem"])
async def test_a_change_that_races_with_dispatch_wins_or_is_refused(host, agent, command, turns):
    keep, other = await host(queue_delay=0), await host()
    await (await busy(keep, agent, "Q1")).finish()
    for _ in range(turns):
        await asyncio.sleep(0)
    fields = {"text": "edited"} if command == "EditItem" else {}
    [outcome] = await asyncio.gather(
        getattr(other, command)(item_id="Q1", **fields), return_exceptions=True
    )
    await settled(keep)
    if isinstance(outcome, Exception):
        assert (reason_of(outcome), asked(agent)) == ("ITEM_SENT", ["U1", "Q1"])
    else:
        assert asked(agent) == ["U1", *fields.values()]


async def test_an_item_neither_approves_nor_cancels_a_wait(keep, agent):
    call = await busy(keep, agent, "Q1")
    await call.send(ev.interrupted(QUESTION))
    call.close()
    await settled(keep)
    assert not (await keep.enqueue("Q2")).sent
    assert (await keep.history())[-1]["outcome"]["interrupts"] == [QUESTION]
    await keep.say(resume=YES)
    await settled(keep)
    assert asked(agent) == ["U1", "U1", "Q1", "Q2"]
    assert [each.get("resume") for each in agent.inputs] == [None, YES, None, None]


async def test_a_full_queue_says_so(keep, agent):
    await busy(keep, agent, *(f"Q{n}" for n in range(limits.QUEUE_ITEMS)))
    with refused("QUEUE_FULL", "RESOURCE_EXHAUSTED", "100"):
        await keep.enqueue("more")
