"""Retention, metrics, logs and tracing."""

import json

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.waiting import until


async def test_whole_idle_threads_expire_and_busy_ones_do_not(host, agent):
    keep = await host()
    await keep.say("U1", "U2", threadId="idle")
    await mid_text(keep, agent, threadId="live")
    await keep.say("U1", threadId="renamed")
    expiring = await host(retention=0.5)

    async def has_expired():
        await keep.UpdateThread(thread_id="renamed", title="Still in use")
        return not await expiring.messages({"threadId": "idle"})

    await until(has_expired)
    assert [thread.thread_id for thread in (await keep.ListThreads()).threads] == [
        "renamed",
        "live",
    ]
    assert await keep.contents({"threadId": "renamed"}) == ["U1", "re: U1"]


async def test_metrics(keep, agent):
    await keep.Run(thread_id="done", text="U").rest()
    stream, _ = await mid_text(keep, agent)
    await until(lambda: keep.metric("threadkeep_flush_lag_seconds_count"))
    assert [await keep.metric(f"threadkeep_{name}") for name in ("live_runs", "viewers")] == [1, 1]
    await keep.cancel()
    await stream.rest()
    for status in ("succeeded", "stopped"):
        assert (
            await keep.metric(f'threadkeep_endings_total{{app="default",status="{status}"}}') == 1
        )
    for method in ("Run", "http_run", "http_cancel"):
        name = f'threadkeep_rpc_latency_seconds_count{{code="OK",method="{method}"}}'
        assert await keep.metric(name) == 1
    assert await keep.metric("threadkeep_live_runs") == 0


async def test_log_lines_carry_ids_and_cannot_be_forged(spawn, agent):
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No.\nERROR forged", code="E"))
    as_json = await spawn("--log-format", "json", "--log-level", "debug")
    as_text = await spawn("--log-level", "debug")
    for number, keep in enumerate((as_json, as_text)):
        await keep.say(f"U{number}", threadId="t\nERROR forged", runId=f"r{number}")
    [line] = map(json.loads, as_json.log.splitlines())
    assert (line["thread_id"], line["run_id"], line["user_id"]) == (
        "t\nERROR forged",
        "r0",
        "anonymous",
    )
    assert line["message"].startswith("run failed: No.")
    [line] = as_text.log.splitlines()
    assert "run_id='r1'" in line


async def test_trace_headers_reach_the_agent_also_from_the_queue(keep, agent):
    _, call = await mid_text(keep, agent)
    keep.headers = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
    await keep.enqueue("Q1")
    await call.finish(ev.end("a"))
    await until(lambda: len(agent.headers) == 2)
    assert [each.get("traceparent") for each in agent.headers] == [
        None,
        keep.headers["traceparent"],
    ]
