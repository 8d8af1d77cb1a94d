"""Reads of a thread that takes many windows, or that has many forks, calls or neighbours."""

import sqlite3
import sys
from contextlib import closing

import pytest
from sqlalchemy import insert

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused
from tests.support.files import edit
from tests.support.store import overhear
from tests.support.waiting import until
from threadkeep.agui.fold import Fold
from threadkeep.agui.transcript import Piece, body_of
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.model.summary import Ids, Summary
from threadkeep.model.thread import Standing, Thread
from threadkeep.model.tree import Tree
from threadkeep.store import formats, tables
from threadkeep.store.records import Change, RunRow
from threadkeep.threads import cells
from threadkeep.threads.reading import Reading

KEY = ThreadKey.of("default", "anonymous", "t")
MB = 10**6


def activity(value):
    return ev.event("ACTIVITY_SNAPSHOT", messageId="plan", activityType="p", content={"v": value})


async def test_windows_of_any_size_give_the_same_history(keep, agent, monkeypatch):
    turns = [
        [activity(0), *ev.call("c", "{}"), *ev.text("a0", "zero")],
        ev.text("a1", "one"),
        [ev.result("c"), activity(2)],
        ev.text("a3", "three"),
        [activity(4)],
    ]
    for number, events in enumerate(turns):
        agent.plays(*ev.run(*events))
        await keep.say(f"U{number}")
    await keep.Rollback(message_id="U4")
    _, call = await mid_text(keep, agent, message="U5")
    await call.send(activity(5))

    async def has_it():
        return {"v": 5} in await keep.contents()

    async def read():
        options = [{}, {"limit": 9}, {"before": "U3"}, {"lifecycle": True, "metadata": True}]
        histories = [await keep.history({"runId": "r"}, follow=False, **each) for each in options]
        return histories, await keep.ListMessages(), await keep.ListRuns()

    await until(has_it)
    whole = await read()
    for size in (1, 400):
        monkeypatch.setattr(cells, "WINDOW_BYTES", size)
        assert await read() == whole


@pytest.fixture
async def large(keep, agent):
    """A thread of 12 MB, which takes two parts over HTTP."""
    for number in range(6):
        agent.plays(*ev.run(*ev.text(f"a{number}", str(number) * 2 * MB)))
        await keep.say(f"U{number}")
    return [text for n in range(6) for text in (f"U{n}", str(n) * 2 * MB)]


async def test_a_snapshot_within_a_run_restates_a_long_history(keep, agent, large):
    agent.by_hand()
    sender = await keep.start("U")
    call = await agent.next_call()
    await call.send(ev.STARTED, *ev.text("a", "draft"), ev.start("b"), ev.delta("b", "one "))
    await sender.until_said("one ")
    joined = await keep.Snapshot().until(lambda events: "one " in ev.texts(events))
    await call.send(ev.snapshot(*agent.shown, ev.assistant("a", "final")), ev.delta("b", "two"))
    await call.finish(ev.end("b"))
    for viewer in (sender, joined):
        assert ev.texts(await viewer.rest()) == [*large, "U", "final", "one two"]
    assert joined.cursor
    assert [response.fresh for response in joined.responses].count(True) == 1


@pytest.mark.parametrize("best_effort", [True, False])
async def test_a_deletion_during_a_read_is_not_taken_for_damage(
    keep, large, monkeypatch, best_effort
):
    windows, deleted = Reading.windows, []

    async def deleting(reading, *arguments):
        async for window in windows(reading, *arguments):
            yield window
            if not deleted:
                deleted.append(await keep.DeleteThread())

    monkeypatch.setattr(Reading, "windows", deleting)
    if best_effort:
        watcher = keep.WatchThread(best_effort=True)
        await watcher.until("RUN_FINISHED")
        assert (len(deleted), ev.texts(watcher.events)) == (1, [])
    else:
        with refused("THREAD_CHANGED", naming="deleted"):
            await keep.history()


async def store_regenerations(keep, count):
    """One message, answered so many times. Each run has a long id."""
    names = [f"{number:0100}" for number in range(1, count + 1)]
    thread = Thread(
        epoch="0" * 16,
        updated_at=1,
        tree=Tree(count, forks=dict.fromkeys(range(2, count + 1), 0)),
        head=count,
        standing=Standing(names[-1], "succeeded"),
    )
    change = Change(KEY, thread)
    for number, name in enumerate(names, 1):
        body = body_of([ev.user("U"), ev.assistant(f"a{number}", "A")])
        piece = formats.dump_piece(Piece(2, 2, 1, opens_turn=True, body=body), number)
        ids = formats.dump(Ids(name, ["U", f"a{number}"], [], [], False), number)
        summary = formats.dump(Summary(Standing(name, "succeeded"), 1, 1, ev.FINISHED), number)
        change.runs.append(RunRow(number, 0, piece, ids, summary, None))
    await keep.core.threads.commit(change)
    return names


async def test_5000_regenerations_are_listed_in_pages_that_a_client_takes(keep):
    names = await store_regenerations(keep, 5000)
    assert (await keep.ListMessages()).ByteSize() < 200_000
    for listing, order in ((keep.ListMessages, -1), (keep.ListRuns, 1)):
        runs, token = [], ""
        while token or not runs:
            page = await listing(page_size=1000, page_token=token)
            runs, token = runs + page.runs[::order], page.next_page_token
        assert [run.run_id for run in runs] == names[::-1]
        for at, run in enumerate(reversed(runs)):
            assert (run.sibling_index, run.sibling_count) == (at, 5000)
            first = min(max(at - 25, 0), 4950)
            assert run.sibling_run_ids == names[first : first + 50]
    await keep.SwitchBranch(run_id=names[7])
    assert ev.ids(await keep.messages()) == ["U", "a8"]


@pytest.mark.parametrize("order", ["results last", "each with its result", "all open at once"])
def test_the_work_for_each_call_does_not_grow_with_their_number(order):
    def lines_run(count):
        calls = [ev.call(f"c{n}", "{}", parentMessageId="a") for n in range(count)]
        results = [[ev.result(f"c{n}")] for n in range(count)]
        groups = {
            "results last": calls + results,
            "each with its result": [
                each for pair in zip(calls, results, strict=True) for each in pair
            ],
            "all open at once": [*zip(*calls, strict=True), *results],
        }[order]
        fold, lines, tracer = Fold(), 0, sys.gettrace()

        def trace(*_):
            nonlocal lines
            lines += 1
            return trace

        sys.settrace(trace)
        try:
            for group in groups:
                for event in group:
                    fold.apply(event)
        finally:
            sys.settrace(tracer)
        assert ev.ids(fold.messages) == ["a", *(f"c{n}-result" for n in range(count))]
        return lines

    assert lines_run(5000) < 11 * lines_run(500)


async def test_a_file_is_recorded_without_reading_the_users_other_threads(
    host, agent, tmp_path, database_url, request
):
    keep = await host(workspace=str(tmp_path / "workspace"))
    database = keep.core.database
    blank = dict.fromkeys(("app", "user_id", "thread_id", "record"), b"")
    same = blank | {"user_key": KEY.user_key, "version": 1, "tip": 0, "stopping": False}
    rows = [same | {"thread_key": digest(str(n)), "updated_at": n + 1} for n in range(5000)]
    async with database.engine.begin() as connection:
        await connection.execute(insert(tables.threads), rows)
    calls = overhear(*database._links)
    await edit(keep, agent, "U1", {"a": b"1"})
    asked = [q for call in calls for q in call if "threads.thread_key !=" in str(q.statement)]
    assert asked
    for query in asked:
        sql, [values] = query.compile(database.engine.dialect)
        if database.sqlite_file:
            steps = []
            with closing(sqlite3.connect(database.sqlite_file)) as connection:
                connection.set_progress_handler(lambda steps=steps: steps.append(1), 1)
                connection.execute(sql, values).fetchall()
            assert len(steps) < 500
            continue
        connection = request.getfixturevalue("mysql").connect(database_url.rpartition("/")[2])
        with connection, connection.cursor() as cursor:
            cursor.execute("FLUSH STATUS")
            cursor.execute(sql, values)
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%'")
            assert sum(int(value) for _, value in cursor.fetchall()) < 20
