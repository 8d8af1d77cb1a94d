"""History's options, cursors and viewers."""

import asyncio
import json

import pytest

from tests.support import events as ev
from tests.support.client import refused
from tests.support.runs import subagent, tagged
from tests.support.waiting import until
from threadkeep.threads.reading import Reading


def counting(first, last):
    return [ev.delta("a", f"{n} ") for n in range(first, last + 1)]


async def streaming(keep, agent, *events, message="U1"):
    """Start a run, and have the agent send the first events of it."""
    agent.by_hand()
    viewer = keep.Run(input={"messages": [ev.user(message)]})
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), *events)
    await viewer.until(
        lambda got: "TEXT_MESSAGE_START" in ev.kinds(got) and ev.said(events) in ev.said(got)
    )
    return viewer, call


async def test_an_unknown_thread_is_an_empty_snapshot(keep, agent):
    ids = {"threadId": "t", "runId": "mine"}
    opening = {"type": "RUN_STARTED", **ids, "protocolVersion": "1.0"}
    empty = [opening, ev.snapshot(), {"type": "RUN_FINISHED", **ids}]
    assert await keep.history({"runId": "mine"}) == empty
    assert (await keep.history({"state": {"left": "over"}}))[2] == ev.state({})
    assert agent.inputs == []


async def test_a_join_during_a_slow_read_has_no_gap_and_no_repeat(host, agent, monkeypatch):
    keep = await host(flush_interval=3600, flush_events=1000)
    await keep.say("U1")
    viewer, call = await streaming(keep, agent, *counting(1, 100), message="U2")
    [live] = keep.core.registry.live.values()
    await call.send(ev.result("flushes"), *counting(101, 150))
    await viewer.until_said("150")

    reading, release, windows = asyncio.Event(), asyncio.Event(), Reading.windows

    async def slow(self, numbers):
        reading.set()
        await release.wait()
        async for window in windows(self, numbers):
            yield window

    monkeypatch.setattr(Reading, "windows", slow)
    joining = asyncio.create_task(keep.history())
    await reading.wait()
    await call.send(*counting(151, 180))
    await viewer.until_said("180")
    release.set()
    await until(lambda: len(live.feed.taps) == 2)
    await call.finish(*counting(181, 200), ev.end("a"))
    assert ev.texts(await joining) == ["U1", "re: U1", "U2", ev.said(counting(1, 200)), "done"]


async def test_viewers_over_sse_and_one_that_resumes_end_alike(keep, agent):
    dropped, call = await streaming(keep, agent, *counting(1, 3))
    viewers = [await keep.join(), await keep.join()]
    dropped.drop()
    await call.send(*counting(4, 6))
    await viewers[0].until_said("6")
    resumed = await keep.Snapshot(cursor=dropped.cursor).until_said("6")
    await call.finish(*counting(7, 9), ev.end("a"))
    whole = ["U1", ev.said(counting(1, 9))]
    assert [ev.texts(await viewer.rest()) for viewer in viewers] == [whole, whole]
    assert ev.texts(dropped.events + await resumed.rest()) == whole
    assert "MESSAGES_SNAPSHOT" not in ev.kinds(resumed.events)


async def test_every_cursor_of_a_run_resumes_after_it_ended_and_others_followed(keep, agent):
    viewer, call = await streaming(keep, agent)
    marks = []
    for event in counting(1, 5):
        await call.send(event)
        await viewer.until("TEXT_MESSAGE_CONTENT")
        marks.append((viewer.cursor, list(viewer.events)))
    await call.finish(ev.end("a"))
    await viewer.rest()
    agent.plays(*ev.run(*ev.text("b", "later")))
    await keep.say("U2")
    for cursor, before in marks:
        rest = await keep.Snapshot(cursor=cursor).rest()
        assert "MESSAGES_SNAPSHOT" not in ev.kinds(rest)
        assert ev.texts(before + rest) == ["U1", "1 2 3 4 5 ", "U2", "later"]


async def test_any_cursor_into_a_finished_run_is_answered(keep):
    run = keep.Run(text="U1")
    await run.rest()
    assert ev.kinds(await keep.Snapshot(cursor=run.cursor).rest()) == [
        "RUN_STARTED",
        "RUN_FINISHED",
    ]
    epoch, number, _ = run.cursor.split(".")
    for cursor in ("", f"{epoch}.{number}.999999", f"{epoch}.77.0", f"{'0' * 16}.1.2"):
        stream = keep.Snapshot(cursor=cursor)
        assert ev.texts(await stream.rest()) == ["U1", "re: U1"]
        assert (stream.responses[0].fresh, stream.cursor) == (True, run.cursor)
    with refused("INVALID_ARGUMENT", "INVALID_ARGUMENT", "cursor"):
        await keep.Snapshot(cursor="garbled").rest()
    await keep.Rollback(message_id=run.events[0]["input"]["messages"][0]["id"])
    assert (
        ev.only("MESSAGES_SNAPSHOT", await keep.Snapshot(cursor=run.cursor).rest()) == ev.snapshot()
    )


async def test_without_follow_the_snapshot_comes_at_once(keep, agent):
    await streaming(keep, agent, *ev.call("c", '{"a":')[:2], *counting(1, 2))
    for events in (await keep.history(follow=False), await keep.Snapshot(follow=False).rest()):
        assert ev.kinds(events) == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
        assert events[1]["messages"][1:] == [
            ev.assistant("a", "1 2 "),
            ev.caller("c", "c", '{"a":'),
        ]


@pytest.mark.parametrize("limit", [1, 3, 4, 5, 7, 9, 100])
async def test_pages_are_whole_turns_and_join_up(keep, agent, limit):
    tools = [{"name": "search", "description": ""}]
    for number in range(4):
        agent.plays(*ev.run(*ev.call(f"c{number}", "{}")))
        await keep.say(f"U{number}", tools=tools)
        agent.plays(*ev.run(*ev.text(f"a{number}", "x")))
        await keep.say(ev.tool(f"c{number}"))
    await streaming(keep, agent, message="U4")
    whole = await keep.messages()

    pages = [await keep.messages(limit=limit)]
    while pages[0]:
        assert pages[0][0]["role"] == "user"
        assert len(pages[0]) <= max(limit, 4)
        pages.insert(0, await keep.messages(limit=limit, before=pages[0][0]["id"]))
    assert [message for page in pages for message in page] == whole

    listed, token = [], ""
    while token or not listed:
        page = await keep.ListMessages(page_size=limit, page_token=token)
        assert page.messages[0].message.role == "user"
        listed, token = [each.message.id for each in page.messages] + listed, page.next_page_token
    assert listed == ev.ids(whole)
    assert await keep.messages(before="a1") == whole[:4]
    with refused("MESSAGE_NOT_FOUND", 404):
        await keep.messages(before="nothing")


async def test_lifecycle_and_metadata_after_a_restart(host, agent):
    first = await host(history_metadata=True)
    aide = subagent("aide", *tagged("aide", ev.text("s", "x")))
    body = [*ev.call("c", "{}", parentMessageId="m"), ev.result("c"), *aide]
    agent.plays(ev.STARTED, *body, ev.FINISHED | {"result": {"n": 1}})
    props = {"userId": "ann", "mode": "fast"}
    await first.say("U1", runId="r1", forwardedProps=props)
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No.", code="E"))
    await first.say("U2", runId="r2", forwardedProps={"userId": "ann"})
    await first.stop()

    keep = await host()
    asked = {"forwardedProps": {"userId": "ann"}}
    plain = ev.only("MESSAGES_SNAPSHOT", await keep.history(asked))
    assert plain.keys() == {"type", "messages"}
    over_sse = ev.only(
        "MESSAGES_SNAPSHOT", await keep.history(asked, lifecycle=True, metadata=True)
    )
    over_grpc = await keep.Snapshot(user_id="ann", lifecycle=True, metadata=True).rest()
    assert ev.only("MESSAGES_SNAPSHOT", over_grpc) == over_sse

    def marker(run_id, kind, **content):
        content = {"runId": run_id} | content
        return {
            "id": f"{run_id}:{kind}",
            "role": "activity",
            "activityType": kind,
            "content": content,
        }

    assert over_sse["messages"] == [
        ev.user("U1"),
        marker("r1", "RUN_STARTED", threadId="t"),
        *plain["messages"][1:4],
        marker("r1", "RUN_FINISHED", threadId="t", result={"n": 1}),
        ev.user("U2"),
        marker("r2", "RUN_STARTED", threadId="t"),
        marker("r2", "RUN_ERROR", message="No.", code="E"),
    ]
    raw = over_sse["rawEvent"]
    times = [entry.pop("timestamp") for group in raw.values() for entry in group.values()]
    assert all(isinstance(time, int) and 1.7e12 < time < 4e12 for time in times)
    authors = {"U1": "ann", "m": "default", "c-result": "default", "s": "the aide", "U2": "ann"}
    assert raw == {
        "runs": {
            "r1": {"author": "ann", "forwardedProps": props},
            "r2": {"author": "ann", "forwardedProps": {"userId": "ann"}},
        },
        "messages": {name: {"author": author} for name, author in authors.items()},
        "toolCalls": {"c": {"author": "default"}},
    }


async def test_forwarded_props_are_not_stored_by_default_and_defaults_can_be_set(host):
    await (await host()).say("U1", forwardedProps={"token": "secret"})
    keep = await host(history_metadata=True, history_lifecycle=True)
    snapshot = ev.only("MESSAGES_SNAPSHOT", await keep.history())
    assert (len(snapshot["messages"]), len(snapshot["rawEvent"]["runs"])) == (4, 1)
    assert "secret" not in json.dumps(snapshot)
    assert len(await keep.messages(lifecycle=False)) == 2


@pytest.mark.parametrize("transport", ["sse", "grpc"])
async def test_a_viewer_that_stops_reading_costs_little_and_catches_up(keep, agent, transport):
    reader, call = await streaming(keep, agent)
    stalled = await (await keep.join() if transport == "sse" else keep.Snapshot()).until(
        "TEXT_MESSAGE_START"
    )
    [live] = keep.core.registry.live.values()
    # Long ids make the events far larger than any socket's buffers.
    names = ["a" * 400, "b" * 400]
    await call.send(ev.end("a"), *map(ev.start, names))
    for batch in range(50):
        await call.send(*(ev.delta(names[batch % 2], f"{batch}.{n} ") for n in range(1000)))
        await reader.until(
            lambda events, b=batch: events[-1].get("delta", "").endswith(f"{b}.999 ")
        )
        assert max(sum(len(event) for event, _ in tap._backlog) for tap in live.feed.taps) < 2**21
    assert any(tap._is_behind for tap in live.feed.taps)
    await call.finish(*map(ev.end, names))
    assert ev.texts(await stalled.rest()) == ev.texts(await reader.rest())
    assert len(reader.events) > 50_000


async def test_what_is_too_large_for_one_grpc_response_still_arrives(keep, agent):
    sizes = [2_000_000, 2_000_000, 6_000_000]
    for number, size in enumerate(sizes):
        agent.plays(*ev.run(*ev.text(f"a{number}", "x" * size)))
        assert len(ev.said(await keep.Run(text="U").rest())) == size
    snapshot = keep.Snapshot()
    assert [len(text) for text in ev.texts(await snapshot.rest())[1::2]] == sizes
    assert snapshot.cursor

    listed, token = [], ""
    while token or not listed:
        page = await keep.ListMessages(page_token=token)
        listed, token = [*page.messages, *listed], page.next_page_token
    assert [each.truncated for each in listed] == [False] * 5 + [True]


async def test_a_crowd_of_viewers_all_get_each_token_without_a_further_one(keep, agent):
    reader, call = await streaming(keep, agent)
    crowd = [await (await keep.join()).until("TEXT_MESSAGE_START") for _ in range(100)]
    for word in ("first", "second"):
        await call.send(ev.delta("a", word))
        for viewer in crowd:
            await viewer.until_said(word)
        crowd.pop(0).drop()
    await call.finish(ev.end("a"))
    expected = ev.texts(await reader.rest())
    assert [ev.texts(await viewer.rest()) for viewer in crowd] == [expected] * 98
