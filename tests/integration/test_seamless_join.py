"""Whoever joins a run, at whatever point, ends where a client wired straight to the agent does."""

import json
import os
from pathlib import Path

import pytest

from tests.support import events as ev
from tests.support.oracle import VERSIONS
from tests.support.runs import VARIED, add, plan

# Clients ignore an event that they do not know, so it can mark how far the server has come.
MARK = ev.event("MARK")


def runs():
    """Ours, and any in the folder THREADKEEP_TEST_RECORDINGS as .jsonl files."""
    found = {name: ev.run(*events) for name, events in VARIED.items()}
    if folder := os.environ.get("THREADKEEP_TEST_RECORDINGS"):
        for path in sorted(Path(folder).glob("*.jsonl")):
            found[path.stem] = [json.loads(line) for line in path.read_text().splitlines()]
    return [pytest.param(events, id=name) for name, events in found.items()]


def held(result):
    return result["messages"], result["state"], result["interrupts"]


def unnamed(result):
    """What a client holds, with the ids that the agent chose last. We keep those it streamed."""
    text = json.dumps(held(result)).replace("~tk1", "").replace('"streamed"', '"restated"')
    return json.loads(text)


@pytest.mark.parametrize("events", runs())
async def test_seamless_join(keep, agent, oracle, events):
    agent.plays(*events)
    first = {"state": {"given": 1}}
    direct = {v: await oracle.client(v).run(agent.url, ev.user("U"), **first) for v in VERSIONS}

    agent.by_hand()
    sender = oracle.client().start(keep.url, ev.user("U"), **first)
    call = await agent.next_call()
    marks = await keep.join()
    history = f"{keep.url}/history"
    refreshing = {version: (oracle.client(version), None) for version in VERSIONS}
    joins = []
    for event in events[:-1]:
        await call.send(event, MARK)
        await marks.until("MARK")
        for version in VERSIONS:
            joins.append((version, oracle.client(version).start(history)))
            await joins[-1][1].joined.wait()
            # This one has seen all that came before, and reconnects after every event.
            client, before = refreshing[version]
            if before:
                client.abort()
                await before.result(may_fail=True)
            refreshing[version] = client, client.start(history)
            await refreshing[version][1].joined.wait()
    await call.send(events[-1])
    call.close()
    await marks.rest()

    joins += [(version, run) for version, (_, run) in refreshing.items()]
    joins += [(version, oracle.client(version).start(history)) for version in VERSIONS]
    for version, run in [("newest", sender), *joins]:
        assert unnamed(await run.result()) == list(held(direct[version]))


@pytest.mark.parametrize("version", VERSIONS)
async def test_applying_our_snapshot_twice_changes_nothing(keep, agent, oracle, version):
    client = oracle.client(version)
    for name, events in VARIED.items():
        agent.plays(*ev.run(*events))
        watched = await client.run(keep.url, ev.user(name))
    for _ in range(2):
        assert held(await client.run(f"{keep.url}/history")) == held(watched)
    assert held(await oracle.client(version).run(f"{keep.url}/history")) == held(watched)


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_run_may_change_earlier_turns(host, agent, oracle, version):
    keep = await host(context_messages=1)
    through, direct = oracle.client(version), oracle.client(version)
    turns = [
        [
            ev.event("ACTIVITY_SNAPSHOT", **plan(content={"steps": []})),
            *ev.call("slow", "{}", parentMessageId="a1"),
            *ev.text("a2", "Started."),
        ],
        *([*ev.text(f"filler{n}", "...")] for n in range(4)),
        [
            ev.event("ACTIVITY_DELTA", **plan(patch=add("/steps/-", "done"))),
            ev.result("slow"),
            ev.event(
                "REASONING_ENCRYPTED_VALUE", subtype="message", entityId="a2", encryptedValue="e"
            ),
            *ev.text("a3", "Finished."),
        ],
    ]
    for number, events in enumerate(turns):
        agent.plays(*ev.run(*events))
        expected = await direct.run(agent.url, ev.user(f"U{number}"))
        assert held(await through.run(keep.url, ev.user(f"U{number}"))) == held(expected)
    assert held(await oracle.client(version).run(f"{keep.url}/history")) == held(expected)
    assert await keep.messages(before="U1") == expected["messages"][:5]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_client_on_another_branch_is_reset(keep, agent, oracle, version):
    client = oracle.client(version)
    await client.run(keep.url, ev.user("U1"))
    agent.plays(
        *ev.run(*ev.reasoning("r", "hm"), ev.event("ACTIVITY_SNAPSHOT", **plan(content={})))
    )
    await client.run(keep.url, ev.user("U2"))
    await keep.Rollback(message_id="U2")
    assert ev.contents((await client.run(f"{keep.url}/history"))["messages"]) == ["U1", "re: U1"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_stale_tab_is_caught_up_when_it_sends(keep, oracle, version):
    tab = oracle.client(version)
    await tab.run(keep.url, ev.user("U1"))
    await keep.say("U2")
    result = await tab.run(keep.url, ev.user("U3"))
    assert result["messages"] == await keep.messages()
    assert ev.contents(result["messages"])[::2] == ["U1", "U2", "U3"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_history_too_large_for_one_event_loads_whole(keep, agent, oracle, version):
    for number in range(4):
        agent.plays(*ev.run(*ev.text(f"a{number}", str(number) * 3_000_000)))
        await keep.say(f"U{number}")
    agent.by_hand()
    live = await keep.start("U4")
    call = await agent.next_call()
    opened = ev.call("c", '{"a":', "1}")
    await call.send(ev.STARTED, ev.start("a4"), ev.delta("a4", "so far"), *opened[:2])
    await live.until("TOOL_CALL_ARGS")
    joined = oracle.client(version).start(f"{keep.url}/history")
    await joined.joined.wait()
    restated = ev.snapshot(ev.assistant("added", "by a snapshot"))
    await call.finish(restated, *opened[2:], ev.delta("a4", ", and on"), ev.end("a4"))

    messages = (await joined.result())["messages"]
    assert [len(m["content"]) for m in messages[1:8:2]] == [3_000_000] * 4
    assert messages[9:] == [
        ev.assistant("a4", "so far, and on"),
        ev.caller("c", "c", '{"a":1}'),
        ev.assistant("added", "by a snapshot"),
    ]


async def test_a_client_from_before_1_0_accepts_a_stop(keep, agent, oracle):
    agent.by_hand()
    run = oracle.client("legacy").start(keep.url, ev.user("U"))
    await (await agent.next_call()).send(ev.STARTED, ev.start("a"), ev.delta("a", "part"))
    await (await keep.join()).until(lambda events: "part" in ev.texts(events))
    await keep.cancel()
    assert ev.contents((await run.result())["messages"]) == ["U", "part"]
