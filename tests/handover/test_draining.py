"""SIGTERM, with and without the sidecar."""

import asyncio
import signal

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import shows
from tests.support.proxy import proxy_to
from tests.support.waiting import until
from threadkeep.api.grpc import server
from threadkeep.client import AsyncClient
from threadkeep.runs import drain


async def begin_drain(keep):
    async def is_draining():
        return not await keep.is_ready()

    keep.signal(signal.SIGTERM)
    await until(is_draining)


async def test_with_peers_it_keeps_its_runs_and_viewers_and_leaves_them_the_queue(spawn, agent):
    keep, other = await asyncio.gather(spawn(), spawn(machine="two"))
    queued, first = await mid_text(keep, agent)
    stopped, second = await mid_text(keep, agent, threadId="stopped")
    last, _ = await mid_text(keep, agent, threadId="last")
    await keep.enqueue("Q1")
    await begin_drain(keep)
    async with keep.session.get(f"{keep.url}/livez") as response:
        assert response.status == 200

    await other.CancelRun(thread_id="stopped")
    assert (await stopped.rest())[-1]["outcome"] == {"type": "cancelled"}
    await second.hung_up.wait()
    await first.finish(ev.end("a"))
    assert (await queued.rest())[-1]["type"] == "RUN_FINISHED"
    await shows(keep, "U1", "partial", "Q1", "re: Q1")
    assert await other.metric('threadkeep_endings_total{app="default",status="succeeded"}') == 1

    keep.signal(signal.SIGTERM)
    assert (await last.rest())[-1]["code"] == "SHUTTING_DOWN"
    assert await keep.child.wait() == 0
    assert await other.contents({"threadId": "last"}) == ["U1", "partial"]


@pytest.mark.parametrize("has_peer", [False, True])
async def test_only_the_last_instance_cuts_its_runs_short(host, agent, monkeypatch, has_peer):
    monkeypatch.setattr(drain, "_GRACE_ALONE", 0)
    keep = await host(shutdown_grace=None)
    if has_peer:
        await host()
    stream, call = await mid_text(keep, agent)
    draining = asyncio.create_task(keep.core.drain())
    if has_peer:
        assert not (await asyncio.wait([draining], timeout=0.5))[0]
        await call.finish(ev.end("a"))
    await draining
    assert (await stream.rest())[-1].get("code") == (None if has_peer else "SHUTTING_DOWN")


async def test_at_the_end_of_its_grace_it_lets_go_of_what_can_resume(site):
    first, second = await site.open(2, "--shutdown-grace", "0")
    viewer, call = await site.mid_text()
    assert await first.terminate() == 0
    await call.finish(ev.delta("a-U1", "two"), ev.end("a-U1"))
    assert (ev.said(await viewer.rest()), viewer.restarts) == ("one two", 0)
    assert await second.contents() == ["U1", "one two"]


async def test_a_long_drain_has_grpc_clients_connect_elsewhere(host, agent, monkeypatch):
    monkeypatch.setattr(server, "_UNLISTED_SECONDS", 1)
    keep, other = await host(shutdown_grace=None), await host()
    ports = [("127.0.0.1", int(each.grpc_address.rpartition(":")[2])) for each in (keep, other)]
    async with proxy_to(ports[0]) as balancer, AsyncClient(f"127.0.0.1:{balancer.port}") as client:
        _, call = await mid_text(keep, agent)
        follower = client.thread("t").follow()
        await anext(follower)
        draining = asyncio.create_task(keep.core.drain())
        await until(lambda: keep.core.registry.is_draining)
        balancer.lead_to(ports[1])
        assert [event async for event in client.thread("new").send("U")][-1].HasField(
            "run_finished"
        )
        assert (await keep.thread()).head_run_id
        await call.finish(ev.end("a"))
        assert [event async for event in follower][-1].HasField("run_finished")
        await draining
