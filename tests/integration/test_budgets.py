"""Each budget and deadline, set low enough to reach."""

import asyncio
import json

import grpc
import pytest

from tests.support import events as ev
from tests.support import greed
from tests.support.agent import mid_text
from tests.support.client import Refused, refused
from tests.support.greed import ENQUEUE, RUN
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from tests.support.waiting import until
from threadkeep.auth import budgets, pace
from threadkeep.limits import MIB

WATCH = "/threadkeep.v1.HistoryService/WatchThread"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def reaches(keep, name, condition):
    async def is_there():
        return condition(await keep.metric(f"threadkeep_{name}"))

    await until(is_there)


async def refusals(keep, text="x"):
    """The message and Retry-After of a new run's refusal, on each transport."""
    body, told = json.dumps({"threadId": "new", "text": text}).encode(), set()
    sse = json.dumps({"threadId": "new", "messages": [ev.user("U", text)]}).encode()
    for path, kind, data in [
        ("/", "json", sse),
        (ENQUEUE, "json", body),
        (RUN, "connect+json", b"\0" + len(body).to_bytes(4) + body),
    ]:
        headers = keep.headers | {"Content-Type": f"application/{kind}"}
        async with keep.session.post(keep.url + path, data=data, headers=headers) as response:
            assert response.status == (200 if path == RUN else 429)
            answer = json.loads((await response.read())[5 * (path == RUN) :])
            told.add((answer.get("error", answer)["message"], response.headers["Retry-After"]))
    with pytest.raises(grpc.RpcError) as caught:
        await keep.Enqueue(thread_id="new", text=text)
    return told | {(caught.value.details(), caught.value.trailing_metadata()["retry-after"])}


async def test_calls_in_flight_are_limited_for_each_user_and_instance(host):
    keep = await host(**AUTH, max_user_calls=2, max_calls=3)
    keep.headers = signed("ann")
    await keep.WatchThread().until("RUN_FINISHED")  # It has been answered, and does not count.
    async with greed.sockets(keep.url, 3) as opened:
        for each in opened[:2]:
            await each.send(greed.head(keep, "/", 10))
        await reaches(keep, "calls", lambda calls: calls == 2)
        assert await refusals(keep) == {("The user is at the limit of 2 calls in flight.", "1")}
        keep.headers = signed("bob")
        assert await keep.messages() == []
        await opened[2].send(greed.head(keep, "/", 10))
        await reaches(keep, "calls", lambda calls: calls == 3)
        keep.headers = bearer(SERVICE_KEY)
        assert await refusals(keep) == {
            ("This instance is at the limit of 3 calls in flight.", "1")
        }
    await reaches(keep, "calls", lambda calls: calls == 0)
    keep.headers = signed("ann")
    assert ev.said(await keep.say("U")) == "re: U"


async def test_bytes_in_flight_are_limited_but_small_calls_pass(host, agent):
    keep, large = await host(**AUTH, max_user_flight_mib=1, max_flight_mib=2), "x" * 100_000
    keep.headers = signed("ann")
    await mid_text(keep, agent)
    async with greed.sockets(keep.url, 2) as opened:
        await opened[0].send(greed.head(keep, "/", MIB))
        await reaches(keep, "flight_bytes", lambda size: size == MIB)
        assert await refusals(keep, large) == {
            ("The user is at the limit of 1 MiB in flight.", "1")
        }
        assert (await keep.cancel())["threadId"] == "t"
        keep.headers = signed("bob")
        assert (await keep.say(ev.user("U", large * 30)))[-1]["type"] == "RUN_FINISHED"
        await opened[1].send(greed.head(keep, "/", MIB))
        await reaches(keep, "flight_bytes", lambda size: size == 2 * MIB)
        keep.headers = signed("cat")
        assert await refusals(keep, large) == {
            ("This instance is at the limit of 2 MiB in flight.", "1")
        }
    await reaches(keep, "flight_bytes", lambda size: size == 0)


async def long_thread(keep, agent):
    agent.plays(*ev.run())
    for n in range(4):
        await keep.say(ev.user(f"U{n}", "x" * 7 * MIB))


async def test_an_unread_response_counts_until_its_connection_is_closed(host, agent):
    keep = await host(**AUTH, max_user_flight_mib=1, client_timeout=4)
    keep.headers = signed("ann")
    await long_thread(keep, agent)
    async with greed.unread_histories(keep, 1, "t") as [(status, _)]:
        await reaches(keep, "flight_bytes", lambda size: size >= MIB)
        assert status == 200
        with refused("TOO_MANY", naming="1 MiB in flight"):
            await keep.Snapshot().rest()
        await reaches(keep, "viewers", lambda viewers: viewers == 0)
        assert (await keep.history())[-1]["type"] == "RUN_FINISHED"
    await reaches(keep, "flight_bytes", lambda size: size == 0)


async def test_an_unread_grpc_stream_counts_until_it_is_dropped(host, agent):
    keep = await host(**AUTH, max_user_flight_mib=1)
    keep.headers = signed("ann")
    await long_thread(keep, agent)
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(keep.grpc_address, options) as channel:
        watch = channel.unary_stream(WATCH)(greed.field(1, b"t"), metadata=greed.metadata(keep))
        await reaches(keep, "flight_bytes", lambda size: size >= MIB)
        with refused("TOO_MANY", naming="1 MiB in flight"):
            await keep.Snapshot().rest()
        watch.cancel()
    await reaches(keep, "flight_bytes", lambda size: size == 0)


async def test_a_users_calls_take_turns_and_a_long_one_lets_the_next_by(host, monkeypatch):
    keep, working, may_end = await host(**AUTH), [], asyncio.Event()
    read = keep.core.threads.read

    async def slow(key, *args, **kwargs):
        if key.user_id == "ann":
            working.append(key)
            await may_end.wait()
        return await read(key, *args, **kwargs)

    monkeypatch.setattr(keep.core.threads, "read", slow)
    for seconds, at_once in [(600, 2), (0.01, 5)]:
        monkeypatch.setattr(budgets, "_TURN_SECONDS", seconds)
        keep.headers = signed("ann")
        calls = asyncio.gather(*(keep.ListRuns() for _ in range(5)))
        await reaches(keep, "calls", lambda calls: calls == 5)
        await until(lambda: len(working) >= at_once)  # noqa: B023
        keep.headers = signed("bob")
        assert ev.said(await keep.say(f"U{at_once}")) == f"re: U{at_once}"
        assert len(working) == at_once
        may_end.set()
        await calls
        may_end.clear()
        working.clear()


async def test_starts_are_limited_for_each_user_and_minute(host, agent, monkeypatch):
    keep, now = await host(**AUTH, max_user_starts=2), 0
    monkeypatch.setattr(pace, "monotonic", lambda: now)
    keep.headers = signed("ann")
    await mid_text(keep, agent, runId="r")
    now = 15
    with pytest.raises(Refused):
        await keep.say("busy")
    await keep.enqueue("Q")
    assert await refusals(keep) == {("The user is at the limit of 2 starts a minute.", "45")}
    await (await keep.start("U1", runId="r")).until_said("partial")  # A retry is no start.
    for keep.headers in (signed("bob"), *[bearer(SERVICE_KEY) | {"X-Threadkeep-User": "ann"}] * 3):
        await keep.Run(thread_id="other", text="x").rest()
    keep.headers, now = signed("ann"), 60
    await keep.enqueue("Q2")
    assert await refusals(keep) == {("The user is at the limit of 2 starts a minute.", "15")}


async def test_a_steady_body_may_outlast_the_timeout_but_a_trickle_may_not(host):
    keep = await host(client_timeout=1)

    async def send(size, count):
        async with greed.sockets(keep.url, 1) as [each]:
            await each.send(greed.head(keep, "/history", size * count + 16) + b'{"threadId":"t"}')
            for _ in range(count):
                await asyncio.sleep(0.05)
                await each.send(b" " * size)
            return (await each.answer())[0]

    assert await asyncio.gather(send(30_000, 40), send(1, 40)) == [200, 408]


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"GET / HTTP/1.1\r\nName: ",
        b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ",
    ],
    ids=["address", "header", "trailer"],
)
async def test_an_endless_head_is_refused(keep, start):
    async with greed.sockets(keep.url, 1) as [each]:
        await each.send(start + b"x" * MIB)
        assert b"The head is larger than the limit of 65536 bytes" in await each.read()


async def test_pipelined_requests_are_bounded_and_end_with_their_connection(keep):
    watch = (
        greed.head(keep, WATCH, 21, "application/connect+json") + b'\0\0\0\0\x10{"threadId":"t"}'
    )
    async with greed.sockets(keep.url, 1) as [each]:
        await each.send(watch * 2)
        await reaches(keep, "viewers", lambda viewers: viewers == 1)
        await each.send(watch * 100)
        await each.closed()
    await reaches(keep, "viewers", lambda viewers: viewers == 0)


async def test_a_call_with_no_message_or_a_malformed_one_is_invalid(keep):
    call = keep.channel.stream_unary(ENQUEUE)(iter(()))
    assert await call.details() == "body: the call has no message"
    assert (await greed.call(keep, ENQUEUE, b"\xff" * 100_000))[0] == "INVALID_ARGUMENT"
    for data in (b"[]", b"\xff", b"1", b"[" * 100_000, b'{"text":1}' + b" " * 100_000):
        assert (await greed.post(keep, ENQUEUE, data))[0] == 400
