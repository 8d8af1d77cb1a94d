"""At each limit everything loads again, and far past it the refusal is cheap."""

import asyncio
import base64
import json
import random

import psutil
import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until
from threadkeep import limits
from threadkeep.agui.codec import MAX_NESTING


def noise(size):
    """Text that does not compress, with characters that JSON and SQL have to escape."""
    text = base64.b85encode(random.Random(size).randbytes(size)).decode().replace("|", "'")
    return text[:size]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def loads_everywhere(keep, oracle, thread_id="t"):
    """The history through the stock client, which a default gRPC stub must agree with."""
    restored = await oracle.client(thread_id=thread_id).run(f"{keep.url}/history")
    over_grpc = await keep.Snapshot(thread_id=thread_id).rest()
    assert ev.texts(over_grpc) == ev.contents(restored["messages"])
    await keep.ListMessages(thread_id=thread_id)
    return restored


async def test_the_largest_request_messages_and_state_load_again(spawn, agent, oracle):
    keep = await spawn()
    large = noise(limits.MESSAGE_BYTES - 200)
    state = {"large": large}
    agent.plays(
        *ev.run(*ev.text("a", large), *ev.call("c", "{}"), ev.result("c", large), ev.state(state))
    )
    request = [
        ev.user("U1", large),
        ev.assistant("A1", large),
        ev.user("U2", large),
        ev.user("U3", large),
    ]
    assert (await keep.say(*request))[-1]["type"] == "RUN_FINISHED"
    restored = await loads_everywhere(keep, oracle)
    assert [text == large for text in ev.contents(restored["messages"])] == [True] * 5 + [
        False,
        True,
    ]
    assert restored["state"] == state
    agent.plays(*ev.run())
    assert (await keep.Run(text=large).rest())[-1]["type"] == "RUN_FINISHED"


async def test_the_longest_ids_and_deepest_json_load_again(spawn, agent, oracle):
    keep, name = await spawn(), "😀" * (limits.ID_BYTES // 4)
    deepest = nested(MAX_NESTING - 1)
    agent.plays(*ev.run(*ev.text(name, "x"), ev.state(deepest)))
    message = ev.user(name) | {"metadata": {"m": nested(MAX_NESTING - 4)}}
    await keep.say(message, threadId=name, runId=name)
    restored = await loads_everywhere(keep, oracle, name)
    assert (restored["messages"][0], restored["state"]) == (message, deepest)
    await keep.Run(thread_id=name, app=name, user_id=name, text="x").rest()


async def test_a_full_queue_of_large_items_can_be_listed(spawn, agent):
    keep = await spawn()
    await mid_text(keep, agent)
    for _ in range(limits.QUEUE_ITEMS):
        await keep.Enqueue(text="😀" * 25_000)
    items = (await keep.ListQueue()).items
    assert (len(items), items[0].truncated, items[-1].truncated) == (100, False, True)


async def send_endless_event(call):
    await call.response.write(b"data: ")
    for _ in range(10 * limits.MESSAGE_BYTES // limits.MIB):
        await call.response.write(b"x" * limits.MIB)


async def test_ten_times_past_each_limit_is_refused_in_bounded_memory(spawn, agent):
    keep = await spawn()
    server = psutil.Process(keep.child.pid)
    before = server.memory_info().rss

    async def flood(declared):
        """The status, and how many MiB of ten times the limit were sent before it came."""
        reader, writer = await asyncio.open_connection(*keep.url.removeprefix("http://").split(":"))
        size = (
            f"Content-Length: {10 * limits.REQUEST_BYTES}"
            if declared
            else "Transfer-Encoding: chunked"
        )
        head = ["POST / HTTP/1.1", "Host: localhost", "Content-Type: application/json", size]
        writer.write("\r\n".join([*head, "", ""]).encode())
        status, sent = asyncio.create_task(reader.readline()), 0
        while not status.done() and sent < 320:
            writer.write(b"100000\r\n" + b" " * limits.MIB + b"\r\n")
            await asyncio.gather(writer.drain(), asyncio.sleep(0))
            sent += 1
        writer.transport.abort()
        return (await status).split()[1], sent < 64

    assert await flood(declared=True) == await flood(declared=False) == (b"413", True)
    with refused("RESOURCE_EXHAUSTED", naming=str(limits.REQUEST_BYTES)):
        await keep.Run(text="x" * 10 * limits.MESSAGE_BYTES).rest()
    with refused("LIMIT_EXCEEDED", 413, "512 bytes"):
        await keep.say("U", threadId="x" * 10 * limits.ID_BYTES)
    with refused("INVALID_ARGUMENT", naming=f"limit of {MAX_NESTING}"):
        await keep.UpdateThread(metadata_json="[" * 1280 + "]" * 1280)

    stream, call = await mid_text(keep, agent)
    with pytest.raises(ConnectionError):
        await send_endless_event(call)
    assert (await stream.rest())[-1]["code"] == "LIMIT_EXCEEDED"
    assert server.memory_info().rss - before < 4 * limits.REQUEST_BYTES


async def test_live_runs_are_limited_for_each_user_and_instance(host, agent):
    keep = await host(**AUTH, max_user_runs=1, max_runs=2)
    keep.headers = signed("ann")
    stream, call = await mid_text(keep, agent)
    with refused("TOO_MANY", 429, "The user is at the limit of 1 live runs"):
        await keep.say("U", threadId="second")
    keep.headers = signed("bob")
    await mid_text(keep, agent)
    keep.headers = signed("cat")
    with refused("TOO_MANY", "RESOURCE_EXHAUSTED", "This instance is at the limit of 2 live runs"):
        await keep.enqueue("U")
    await call.finish(ev.end("a"))
    await stream.rest()
    keep.headers = signed("ann")
    assert ev.said(await keep.say("U", threadId="second")) == "re: U"


async def test_streams_are_limited_for_each_user_and_instance(host, agent):
    keep = await host(**AUTH, max_user_viewers=1, max_viewers=2)
    keep.headers = signed("ann")
    watch = await keep.WatchThread().until("RUN_FINISHED")
    with refused("TOO_MANY", 429, "The user is at the limit of 1 open streams"):
        await keep.say("U")
    keep.headers = signed("bob")
    stream, _ = await mid_text(keep, agent)
    keep.headers = signed("cat")
    with refused("TOO_MANY", "RESOURCE_EXHAUSTED", "This instance is at the limit of 2"):
        await keep.Snapshot().rest()
    watch.drop()
    stream.drop()

    async def are_gone():
        return await keep.metric("threadkeep_viewers") == 0

    await until(are_gone)
    assert (await keep.messages(), len(agent.inputs)) == ([], 1)
