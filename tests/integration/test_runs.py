"""Starting and stopping runs, and what the agent is given."""

import asyncio
import json

import pytest

from tests.support import events as ev
from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.agents.pacing import CROWD
from threadkeep.agui.context import INTERRUPTED
from threadkeep.model.keys import ThreadKey

RULES = {"id": "rules", "role": "system", "content": "Be brief."}


async def test_a_restart_keeps_the_ids_and_the_next_turn_gets_the_history(host, agent):
    first = await host()
    await first.say("U1")
    before = await first.messages()
    await first.stop()
    second = await host()
    assert await second.messages() == before
    await second.say("U2")
    assert agent.shown == [*before, ev.user("U2")]
    assert agent.inputs[0]["threadId"] == agent.inputs[1]["threadId"] != "t"


async def test_viewers_get_the_deltas_as_they_came(keep, agent):
    body = ev.text("a", *"one by one")
    agent.plays(*ev.run(*body))
    events = await keep.say("U1", runId="r")
    ids = {"threadId": "t", "runId": "r"}
    brought = ids | {"messages": [ev.user("U1")], "tools": [], "context": []}
    opening = {"type": "RUN_STARTED", **ids, "protocolVersion": "1.0", "input": brought}
    assert events == [opening, *body, {"type": "RUN_FINISHED", **ids}]
    stored = (await keep.ListRunEvents(run_id="r")).entries
    assert [entry.position for entry in stored] == [0, 1, 2, 12, 13]
    assert stored[2].event.text_message_content.delta == "one by one"


async def test_a_run_goes_on_when_its_only_viewer_leaves(keep, agent):
    agent.by_hand()
    viewer = await keep.start("U1")
    call = await agent.next_call()
    await call.send(ev.STARTED, *ev.call("c", "{}"))
    (await viewer.until("TOOL_CALL_END")).drop()
    [live] = keep.core.registry.live.values()
    await until(lambda: not live.feed.taps)
    await call.finish(ev.result("c", "found"), *ev.text("a", "answer"))
    await keep.history()
    assert not call.hung_up.is_set()
    assert await keep.contents() == ["U1", None, "found", "answer"]


async def test_every_part_of_a_message_is_kept(keep, agent):
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}
    asked = ev.user("U1", [{"type": "text", "text": "What?"}, image]) | {"future": {"n": None}}
    sealed = ev.event(
        "REASONING_ENCRYPTED_VALUE", subtype="message", entityId="r", encryptedValue="e"
    )
    agent.plays(*ev.run(*ev.reasoning("r", "hm"), sealed, *ev.text("A1", "That.")))
    await keep.Run(input={"messages": [asked]}).rest()
    thought = {"id": "r", "role": "reasoning", "content": "hm", "encryptedValue": "e"}
    assert await keep.messages() == [asked, thought, ev.assistant("A1", "That.")]
    await keep.say("U2")
    assert agent.shown[:2] == [asked, thought]


async def test_stop_keeps_text_that_was_still_buffered(host, agent):
    keep = await host(flush_interval=3600, flush_events=100)
    agent.by_hand()
    viewer = await keep.start("U1", runId="r")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "partial"))
    await viewer.until_said("partial")
    assert await keep.cancel() == {"threadId": "t", "runId": "r"}
    assert await (await host()).contents() == ["U1", "partial"]
    *_, closer, ending = await viewer.rest()
    assert (closer, ending["outcome"]) == (ev.end("a"), {"type": "cancelled"})
    await call.hung_up.wait()
    agent.plays(*ev.run())
    await keep.say("U2")
    assert ev.contents(agent.shown) == ["U1", "partial", "U2"]


@pytest.mark.parametrize("sent", [2, 4], ids=["amid the arguments", "before the result"])
async def test_a_stop_in_a_tool_call_leaves_a_context_that_models_accept(keep, agent, sent):
    agent.by_hand()
    viewer = await keep.start("U1")
    await (await agent.next_call()).send(ev.STARTED, *ev.call("c", '{"q":', "1}")[:sent])
    await viewer.until(lambda events: len(events) > sent)
    await keep.CancelRun()
    agent.plays(*ev.run())
    for message in ("U2", "U3"):
        assert ev.kinds(await keep.say(message))[-1] == "RUN_FINISHED"
        _, called, answer, *_ = agent.shown
        assert isinstance(json.loads(called["toolCalls"][0]["function"]["arguments"]), dict)
        assert answer == ev.tool("c", INTERRUPTED, "c:interrupted")
    assert ev.ids(await keep.messages()) == ["U1", "c", "U2", "U3"]


async def test_an_agent_that_chokes_on_an_interrupted_call_gets_a_new_memory(keep, agent):
    agent.plays(ev.STARTED, *ev.call("c", "{}"))
    await keep.say("U1")
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="A result without a call."))
    for message in ("U2", "U3", "U4"):
        await keep.say(message)
    first, second, third, fourth = (each["threadId"] for each in agent.inputs)
    assert first == second != third == fourth


async def test_a_stop_hits_only_the_run_that_it_names(keep, agent):
    with refused("NO_LIVE_RUN", 404):
        await keep.cancel()
    agent.by_hand()
    await keep.start("U1", runId="first")
    await keep.CancelRun(request_id="once")
    await keep.start("U2", runId="second")
    with refused("NO_LIVE_RUN", 404):
        await keep.cancel(run_id="first")
    assert (await keep.CancelRun(request_id="once")).run_id == ""
    assert (await keep.cancel(run_id="second"))["runId"] == "second"


async def test_one_of_many_sends_wins_a_thread(keep, agent):
    agent.by_hand()
    sent = await asyncio.gather(*(keep.start(f"U{n}") for n in range(10)), return_exceptions=True)
    assert [each.status for each in sent if isinstance(each, Exception)] == [409] * 9
    with refused("THREAD_BUSY", "FAILED_PRECONDITION"):
        await keep.Run(text="more").rest()
    assert len(await keep.messages()) == 1


async def test_the_server_owns_the_history(keep, agent):
    await keep.say("U1")
    held = await keep.messages()
    forged = [ev.user("U1", "changed"), ev.assistant("forged", "x"), ev.user("old")]
    await keep.say(*forged, held[1], RULES, "U2", "U3")
    await keep.say("U4")
    expected = ["U1", "re: U1", "Be brief.", "U2", "U3", "re: U3", "U4", "re: U4"]
    assert await keep.contents() == expected
    assert ev.contents(agent.shown) == expected[:-1]


async def test_a_first_request_imports_a_conversation_as_one_run_a_turn(keep, agent):
    earlier = [RULES, ev.user("U1"), ev.assistant("A1", "x"), ev.user("U2"), ev.caller("m", "c")]
    await keep.say(*earlier, "U3")
    assert (await keep.messages())[:6] == [*earlier, ev.user("U3")]
    assert ev.ids(agent.shown)[4:] == ["m", "c:interrupted", "U3"]
    assert [run.imported for run in (await keep.ListRuns()).runs] == [False, True, True]
    await keep.Rollback(message_id="U1")
    assert await keep.messages() == [RULES]


async def test_a_repeated_run_id_joins_or_replays_without_calling_the_agent(keep, agent):
    agent.by_hand()
    first = await keep.start("U1", runId="r")
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "one "))
    await first.until_said("one")
    joined = await keep.start("U1", runId="r")
    by_message = await keep.start("U1", runId="other")
    await call.finish(ev.delta("a", "two"), ev.end("a"))
    for stream in (first, joined, by_message):
        assert ev.said(await stream.rest()) == "one two"
    assert ev.said(await keep.say("U1", runId="r")) == "one two"
    half = await keep.say("U1", ev.assistant("a", "one "), runId="r")
    assert (ev.said(half), ev.texts(half)) == ("", ["U1", "one two"])
    with refused("RUN_ID_REUSED", 409):
        await keep.say("U2", runId="r")
    assert len(agent.inputs) == 1


async def test_a_request_id_makes_text_safe_to_repeat_and_resume(keep, agent):
    first = keep.Run(text="hi", request_id="r")
    await first.rest()
    again = await keep.Run(text="hi", request_id="r").rest()
    assert ev.texts(again) == ev.texts(first.events) == ["hi", "re: hi"]
    await keep.Run(text="next").rest()
    rest = await keep.Run(text="hi", request_id="r", cursor=first.responses[0].cursor).rest()
    assert ev.texts([*first.events[:1], *rest]) == ["hi", "re: hi"]
    with refused("RUN_ID_REUSED", "ALREADY_EXISTS"):
        await keep.Run(text="other", request_id="r").rest()
    assert len(agent.inputs) == 2


async def test_the_stored_state_stands_unless_a_current_request_has_one(keep, agent):
    await keep.say("U1", state={"a": 1})
    stale = await keep.messages()
    await keep.say("U2", state={})
    assert agent.inputs[-1]["state"] == {"a": 1}
    await keep.say(*stale, "U3", state={"stale": 1})
    assert agent.inputs[-1]["state"] == {"a": 1}
    await keep.say(*await keep.messages(), "U4", state={"b": 2})
    assert await keep.state() == agent.inputs[-1]["state"] == {"b": 2}
    assert ev.only("STATE_SNAPSHOT", await keep.say("U5"))["snapshot"] == {"b": 2}


async def test_the_context_is_cut_at_a_turn_but_keeps_instructions(host, agent):
    keep = await host(context_messages=6)

    def script(run_input):
        name = run_input["runId"]
        return ev.run(*ev.call(name, "{}"), ev.result(name), *ev.text(f"a{name}", "x"))

    agent.script = script
    await keep.say(RULES, "U0")
    for number in range(1, 12):
        await keep.say(f"U{number}", runId=str(number))
    turns = [name for n in (9, 10) for name in (f"U{n}", str(n), f"{n}-result", f"a{n}")]
    assert ev.ids(agent.shown) == ["rules", *turns, "U11"]


async def test_an_agent_that_reuses_its_ids_corrupts_nothing(host, agent):
    first = await host(context_messages=2)
    turn = [*ev.call("c", "{}", parentMessageId="m"), ev.result("c"), *ev.text("a", "x")]
    agent.plays(*ev.run(*turn))
    for number in range(5):
        await (await host(context_messages=2) if number == 4 else first).say(f"U{number}")
    messages = await first.messages()
    assert len(set(ev.ids(messages))) == 20
    assert ev.ids(agent.shown) == ["U3", "m", "c-result", "a", "U4"]


async def test_the_agent_is_told_who_it_works_for(host, agent):
    keep = await host(agent_header=[("x-key", "secret")], forward_header=["x-trace"])
    keep.headers = {"X-Trace": "123", "Cookie": "private", "X-Key": "forged"}
    props = {"userId": "ann", "threadkeep": {"userId": "root"}, "model": "m"}
    events = await keep.say("U1", forwardedProps=props)
    ours = {"app": "default", "userId": "ann", "threadId": "t", "workspace": None}
    assert agent.inputs[0]["forwardedProps"] == props | {"threadkeep": ours | {"omitted": 0}}
    headers = agent.headers[0]
    assert (headers["x-key"], headers["x-trace"], headers.get("cookie")) == ("secret", "123", None)
    assert headers["accept"] == "text/event-stream"
    assert "model" not in json.dumps(events)


async def test_isolation_of_apps_and_users(host, agent):
    keep = await host(agent=[f"one={agent.url}", f"two={agent.url}"], app="one")
    callers = [
        {},
        {"userId": "ann"},
        {"userId": "Ann"},
        {"userId": 7},
        {"userId": "ann", "appName": "two"},
    ]
    for number, props in enumerate(callers):
        await keep.say(f"U{number}", forwardedProps=props)
    for number, props in enumerate(callers):
        assert await keep.contents({"forwardedProps": props}) == [f"U{number}", f"re: U{number}"]
    assert len({each["threadId"] for each in agent.inputs}) == len(callers)
    assert ev.texts(await keep.Snapshot(app="two", user_id="ann").rest())[0] == "U4"
    keep.headers = {"X-Threadkeep-User": "Ann"}
    assert (await keep.contents())[0] == ev.texts(await keep.Snapshot().rest())[0] == "U2"
    with refused("APP_NOT_FOUND", 404):
        await keep.say("U", forwardedProps={"appName": "three"})


async def test_streams_that_wait_in_line_lose_nothing_and_can_be_stopped(keep, agent, monkeypatch):
    monkeypatch.setattr("threadkeep.agents.pacing.RUSH", 0)
    agent.by_hand()
    streams, calls = [], []
    for number in range(2 * CROWD):
        streams.append(await keep.start("U", threadId=f"t{number}"))
        calls.append(await agent.next_call())
        await calls[-1].send(ev.STARTED, ev.start("a"))
    for token in range(20):
        await asyncio.gather(*(call.send(ev.delta("a", f"{token} ")) for call in calls))
        await streams[0].until_said(f"{token} ")
    line = keep.core.agents.get("default")._pacer._line
    await asyncio.gather(*(call.send(ev.delta("a", "end")) for call in calls))
    await until(lambda: line, pause=0)
    await keep.core.stopper.stop(ThreadKey.of("default", "anonymous", f"t{len(calls) - 1}"))
    await asyncio.gather(*(call.finish(ev.end("a")) for call in calls[:-1]))
    whole = "".join(f"{token} " for token in range(20)) + "end"
    assert {ev.said(await stream.rest()) for stream in streams[:-1]} == {whole}
    assert (await streams[-1].rest())[-1]["outcome"] == {"type": "cancelled"}
