import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import refused
from tests.support.tokens import AUTH, signed
from threadkeep import clock
from threadkeep.api.handlers.methods import METHODS


def of(user, app="default"):
    return {"forwardedProps": {"userId": user, "appName": app}}


async def every(listing, field, **fields):
    found, token = [], ""
    while True:
        page = await listing(page_size=2, page_token=token, **fields)
        found += getattr(page, field)
        if not (token := page.next_page_token):
            return found


@pytest.mark.parametrize("method", [m for m in METHODS if "Admin" in m.path], ids=lambda m: m.name)
async def test_no_call_is_for_end_users(host, method):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    call = getattr(keep, method.name)(user_id="ann")
    with refused("FORBIDDEN"):
        await (call.rest() if method.is_stream else call)


async def test_threads_and_live_runs_of_all_users_and_instances(host, agent):
    first, second = await host(), await host()
    for user in ("ann", "bob", "cat"):
        await first.say("U1", threadId="done", **of(user))
    await first.DeleteThread(thread_id="done", user_id="cat")
    for at, (user, app) in enumerate([("ann", "default"), ("bob", "default"), ("ann", "shop")]):
        await mid_text((first, second)[at % 2], agent, runId=f"r{at}", **of(user, app))
    await first.Enqueue(user_id="bob", text="Q1")

    async def threads(**fields):
        found = await every(first.ListAllThreads, "threads", **fields)
        return [f"{each.app} {each.user_id} {each.thread.thread_id}" for each in found]

    assert await threads(user_id="ann") == ["shop ann t", "default ann t", "default ann done"]
    assert await threads(app="default", user_id="bob") == ["default bob t", "default bob done"]
    assert await threads(status="RUN_STATUS_SUCCEEDED") == ["default bob done", "default ann done"]
    assert len(await threads()) == 5

    live = sorted(await every(second.ListLiveRuns, "runs"), key=lambda run: run.run_id)
    assert [(run.run_id, run.queue_length) for run in live] == [("r0", 0), ("r1", 1), ("r2", 0)]
    assert live[0].instance == live[2].instance != live[1].instance
    await second.CancelRun(app=live[2].app, user_id=live[2].user_id, run_id=live[2].run_id)
    assert not (await first.ListLiveRuns(app="shop")).runs


async def test_usage_by_app_user_and_day(keep, agent, monkeypatch):
    usage = [
        {"model": "a", "inputTokens": 10, "outputTokens": 5, "cachedInputTokens": 4},
        {"model": "b", "totalTokens": 100, "reasoningTokens": 2},
    ]
    agent.plays(ev.STARTED, ev.FINISHED | {"usage": usage})
    await asyncio.gather(*(keep.say("U1", threadId=f"t{n}", **of("ann")) for n in range(5)))
    await keep.say("U1", **of("ann", "shop"))
    await keep.say("U1", **of("ANN"))
    await keep.DeleteThread(thread_id="t0", user_id="ann")
    monkeypatch.setattr(clock, "now", lambda now=clock.now: now() + 2 * clock.DAY)
    agent.plays(
        ev.STARTED, ev.event("RUN_ERROR", message="No.", usage=[{"totalTokens": 2**53 - 1}])
    )
    await keep.say("U1", **of("bob"))
    later = f"{datetime.fromtimestamp(clock.now() / 1000, UTC):%F}"

    async def totals(**fields):
        rows = await every(keep.GetUsage, "rows", **fields)
        return [(r.day == later, r.app, r.user_id, r.runs, r.total_tokens) for r in rows]

    by_user = await totals(group_by=["USAGE_GROUP_USER"])
    assert by_user == [
        (False, "default", "ANN", 1, 115),
        (False, "default", "ann", 5, 575),
        (False, "default", "bob", 1, 2**32),
        (False, "shop", "ann", 1, 115),
    ]
    assert await totals(first_day=later) == [(True, "default", "bob", 1, 2**32)]
    assert await totals(user_id="ann", group_by=["USAGE_GROUP_APP"]) == [
        (False, "default", "", 5, 575),
        (False, "shop", "", 1, 115),
    ]
    total = (await keep.GetUsage(app="default", page_size=1)).total
    assert (total.runs, total.failed_runs, total.input_tokens, total.output_tokens) == (
        7,
        1,
        60,
        30,
    )
    assert (total.cached_input_tokens, total.reasoning_tokens) == (24, 12)
    with refused("INVALID_ARGUMENT", naming="last_day"):
        await keep.GetUsage(last_day="31/01/2027")


async def test_the_calls_work_over_connect(keep, agent):
    agent.script = echo
    await keep.say("U1")
    path = "/threadkeep.v1.AdminService/"
    async with keep.session.post(f"{keep.url}{path}GetUsage", json={}) as response:
        assert (await response.json())["total"] == {"runs": "1"}
    stream = keep.connect_stream(f"{path}ExportUser", b'{"userId": "anonymous"}')
    text = "".join([json.loads(data).get("text", "") async for _, data in stream])
    _, header, *lines, _ = text.splitlines()
    body = {"userId": "ann", "header": header, "lines": lines}
    async with keep.session.post(f"{keep.url}{path}ImportThread", json=body) as response:
        assert await response.json() == {}
    assert await keep.contents(of("ann")) == ["U1", "re: U1"]
