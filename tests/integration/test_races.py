"""Requests that arrive at the worst moment, which each test holds open."""

import asyncio
from pathlib import Path

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import Refused, refused
from tests.support.files import edit, tree
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until
from threadkeep import limits
from threadkeep.runs.live import LiveRun
from threadkeep.store.writer import Writer
from threadkeep.threads.reading import Reading
from threadkeep.views.history import History
from threadkeep.views.viewer import Viewer
from threadkeep.workspaces.local import LocalFolder


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


class Gate:
    """Holds up the calls of a method that meet a condition, until it is opened."""

    def __init__(self, monkeypatch, owner, name, when=lambda *args: True):
        self.held, self.opened, method = 0, asyncio.Event(), getattr(owner, name)

        async def wait_first(instance, *args, **options):
            if when(*args):
                self.held += 1
                await self.opened.wait()
            return await method(instance, *args, **options)

        monkeypatch.setattr(owner, name, wait_first)


@pytest.mark.parametrize("named", [{}, {"run_id": "r"}, {"request_id": "once"}], ids=str)
@pytest.mark.parametrize("has_queue", [True, False])
async def test_a_stop_during_the_commit_of_an_ending_holds_the_queue(
    host, agent, monkeypatch, named, has_queue
):
    keep = await host(queue_delay=0)
    _, call = await mid_text(keep, agent, runId="r")
    if has_queue:
        await keep.enqueue("Q1")
    ending = Gate(monkeypatch, Writer, "commit", lambda change: change.runs)
    stops, stop = [], LiveRun.stop
    monkeypatch.setattr(LiveRun, "stop", lambda *args: stops.append(1) or stop(*args))
    await call.finish(ev.end("a"))
    await until(lambda: ending.held)
    stopping = keep.CancelRun(**named)
    await until(lambda: stops)
    ending.opened.set()
    assert (await stopping).run_id == "r"
    assert (await keep.thread()).queue_held == has_queue
    assert len(agent.inputs) == 1


async def test_a_stop_that_names_a_run_which_has_just_ended_holds_the_queue(host, agent):
    keep = await host(queue_delay=60)
    stream, call = await mid_text(keep, agent, runId="r")
    await keep.enqueue("Q1")
    await call.finish(ev.end("a"))
    await stream.rest()
    await keep.CancelRun(run_id="r")
    assert (await keep.thread()).queue_held
    with refused("NO_LIVE_RUN"):
        await keep.CancelRun(run_id="r")


async def test_a_watcher_that_resumes_hears_of_a_change_just_then(keep, agent, monkeypatch):
    await mid_text(keep, agent)
    first = await keep.WatchThread().until("TEXT_MESSAGE_START")
    resuming = Gate(monkeypatch, History, "_can_resume")
    watch = keep.WatchThread(cursor=first.cursor)
    await until(lambda: resuming.held)
    await keep.UpdateThread(title="Named")
    resuming.opened.set()
    await watch.until(lambda _: any(each.thread.title == "Named" for each in watch.responses))
    assert not watch.events


@pytest.mark.parametrize("limit", ["max_runs", "max_user_runs"])
async def test_starts_that_race_do_not_pass_the_limit(host, agent, monkeypatch, limit):
    keep = await host(**AUTH, **{limit: 2})
    keep.headers = signed("ann")
    agent.by_hand()
    preparing = Gate(monkeypatch, Reading, "state")
    starts = [asyncio.create_task(keep.start("U", threadId=f"t{n}")) for n in range(6)]
    await until(lambda: preparing.held == 6)
    preparing.opened.set()
    outcomes = await asyncio.gather(*starts, return_exceptions=True)
    assert [o.body["code"] for o in outcomes if isinstance(o, Refused)] == ["TOO_MANY"] * 4
    assert await keep.metric("threadkeep_live_runs") == 2


async def test_a_due_item_waits_for_room(host, agent, monkeypatch):
    keep = await host(max_runs=1, queue_delay=0)
    stream, call = await mid_text(keep, agent)
    await keep.enqueue("Q1")
    dispatch = Gate(monkeypatch, Reading, "request")
    await call.finish(ev.end("a"))
    await stream.rest()
    _, other = await mid_text(keep, agent, threadId="other")
    dispatch.opened.set()
    await until(lambda: keep.metric('threadkeep_task_failures_total{task="dispatch"}'))
    assert (await keep.metric("threadkeep_live_runs"), await keep.queue()) == (1, ["Q1"])
    await other.finish(ev.end("a"))
    await until(lambda: ev.contents(agent.shown)[-1] == "Q1")


@pytest.fixture
async def with_files(host, agent, tmp_path):
    keep = await host(workspace=str(tmp_path / "workspace"))
    await edit(keep, agent, "U1", {"a.txt": b"one"})
    await edit(keep, agent, "U2", {"a.txt": b"two"})
    agent.script = echo
    return keep


@pytest.mark.parametrize("method", ["scan", "write"])
@pytest.mark.parametrize("move", ["rollback", "regenerate"])
async def test_a_workspace_that_hangs_holds_up_no_other_command(
    with_files, monkeypatch, tmp_path, method, move
):
    keep, hang = with_files, Gate(monkeypatch, LocalFolder, method)
    moving = keep.Rollback(message_id="U2") if move == "rollback" else keep.say("U2")
    moving = asyncio.ensure_future(moving)
    await until(lambda: hang.held)
    async with asyncio.timeout(20):
        assert (await keep.UpdateThread(title="Named")).thread.title == "Named"
    hang.opened.set()
    await moving
    assert tree(Path(tmp_path, "workspace/default/anonymous")) == {"a.txt": b"one"}
    assert (await keep.thread()).title == "Named"


async def test_a_restore_that_hangs_is_given_up_and_tried_again(with_files, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "WORKSPACE_SECONDS", 0.5)
    hang = Gate(monkeypatch, LocalFolder, "write")
    with refused("WORKSPACE_UNAVAILABLE"):
        await with_files.Rollback(message_id="U2")
    await until(lambda: hang.held > 1)
    hang.opened.set()
    await until(lambda: tree(Path(tmp_path, "workspace/default/anonymous")) == {"a.txt": b"one"})


async def test_one_viewers_exception_fails_neither_the_run_nor_other_viewers(
    keep, agent, monkeypatch
):
    sender, call = await mid_text(keep, agent)
    broken = await (await keep.join(limit=7)).until("TEXT_MESSAGE_START")
    frame = Viewer._frame

    def fail_for_one(viewer, *args, **options):
        assert viewer.view.options.limit != 7
        return frame(viewer, *args, **options)

    monkeypatch.setattr(Viewer, "_frame", fail_for_one)
    await call.send(ev.delta("a", " more"))
    assert (await broken.rest())[-1]["code"] == "INTERNAL"
    await call.finish(ev.end("a"))
    assert (await sender.rest())[-1]["type"] == "RUN_FINISHED"
    assert await keep.contents() == ["U1", "partial more"]
