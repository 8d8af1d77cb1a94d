"""How tokens reach a viewer who keeps up, stalls or leaves."""

import asyncio
import gc
import logging
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until
from threadkeep.api.grpc.server import _handler
from threadkeep.api.handlers.methods import METHODS
from threadkeep.runs.feed import Tap
from threadkeep.service import Service

DOORS = ["sse", "Snapshot", "WatchThread"]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def join(keep, door):
    stream = await keep.join() if door == "sse" else getattr(keep, door)()
    return await stream.until("TEXT_MESSAGE_START")


async def stall(keep, agent, door):
    """Write to a viewer who reads nothing, until it is dropped from the push."""
    sender, call = await mid_text(keep, agent)
    viewer = await join(keep, door)
    [live] = keep.core.registry.live.values()
    tokens = []
    while not any(tap._is_behind for tap in live.feed.taps):
        # In messages of their own, as a viewer may need more than one can hold to fall behind.
        tokens.append(f"{len(tokens):030000}")
        await call.send(*ev.text(f"m{len(tokens)}", tokens[-1]))
        await sender.until("TEXT_MESSAGE_END")
    return sender, call, viewer, tokens


async def test_no_task_wakes_for_a_token_over_sse(keep, agent, monkeypatch):
    _, call = await mid_text(keep, agent)
    viewer = await join(keep, "sse")
    wakes, take = [], Tap.take
    monkeypatch.setattr(Tap, "take", lambda tap: wakes.append(tap) or take(tap))
    for number in range(40):
        await call.send(ev.delta("a", f"<{number}>"))
        await viewer.until_said(f"<{number}>")
    assert len(wakes) < 20


async def test_a_grpc_write_that_does_not_suspend_does_not_hang_its_viewer(keep, agent):
    events = []

    async def write(response):
        events.extend(response.events)

    def said():
        return "".join(each.text_message_content.delta for each in events)

    _, call = await mid_text(keep, agent)
    [method] = [each for each in METHODS if each.name == "Snapshot"]
    request = method.request_type(thread_id="t")
    read = AsyncMock(return_value=request.SerializeToString())
    context = SimpleNamespace(read=read, write=write, invocation_metadata=tuple)
    viewer = asyncio.create_task(
        _handler(method, Service(keep.core), keep.url).stream_stream(None, context)
    )
    await until(lambda: events)
    for token in "abc":
        await call.send(ev.delta("a", token))
        await until(lambda token=token: said().endswith(token))
    await call.finish(ev.end("a"))
    await viewer
    assert said().removeprefix("partial") == "abc"
    assert events[-1].HasField("run_finished")


@pytest.mark.parametrize("door", DOORS)
async def test_a_viewer_who_stalls_misses_nothing(keep, agent, door):
    _, call, viewer, tokens = await stall(keep, agent, door)
    await call.finish(ev.end("a"))
    await viewer.until("RUN_FINISHED")
    assert ev.said(viewer.events).removeprefix("partial") == "".join(tokens)


@pytest.mark.parametrize("door", DOORS)
async def test_a_viewer_may_leave_in_the_middle_of_a_write(keep, agent, caplog, door):
    sender, call, viewer, _ = await stall(keep, agent, door)
    [live] = keep.core.registry.live.values()
    viewer.drop()
    await until(lambda: len(live.feed.taps) == 1)
    await call.finish(ev.end("a"))
    assert (await sender.rest())[-1]["type"] == "RUN_FINISHED"
    gc.collect()
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []
