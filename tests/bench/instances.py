"""What several instances cost, and how gRPC compares with SSE."""

import asyncio
import time
from statistics import median
from uuid import uuid4

from tests.bench import load, rows
from tests.bench.load import Connection
from threadkeep.v1 import history_service_pb2


async def per_second(counter, seconds):
    start, before = counter(), counter()  # Their difference is what counting itself costs.
    await asyncio.sleep(seconds)
    return (counter() - before - (before - start)) / seconds


async def timed(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


async def polling(system, viewers):
    """Statements a second, of both instances, while one run is followed through the other."""
    thread_id = str(uuid4())
    run = asyncio.create_task(load.live_run(system.port, thread_id, 400))
    await asyncio.sleep(0.2)
    connections = [await Connection.to(system.other_port) for _ in range(viewers)]
    following = asyncio.gather(
        *(each.post("/history", {"threadId": thread_id}) for each in connections)
    )
    await asyncio.sleep(3)
    rate = await per_second(system.statements, 4)
    for connection, (parts, _) in zip(connections, await following, strict=True):
        load.delays(parts, 400)
        connection.close()
    await run
    return rate


async def whole_snapshot(keep, thread_id, messages):
    request = history_service_pb2.SnapshotRequest(thread_id=thread_id)
    events = [e async for response in keep.stubs[1].Snapshot(request) for e in response.events]
    assert len(events[1].messages_snapshot.messages) == messages


async def first_token(keep):
    began, stream = time.perf_counter(), keep.Run(thread_id=str(uuid4()), text="short 1000")
    await stream.until("TEXT_MESSAGE_CONTENT")
    elapsed = (time.perf_counter() - began) * 1000
    await stream.rest()
    return elapsed


async def measure(system, keep, other):
    await asyncio.sleep(3)
    figures = {
        "Statements a second, one idle instance": await per_second(system.statements, 10) / 2
    }
    for viewers in (1, 1000):
        figures[f"Statements a second, one remote run with {viewers:,} watching"] = await polling(
            system, viewers
        )
    stops = []
    for _ in range(30):
        thread_id = str(uuid4())
        await keep.Enqueue(thread_id=thread_id, text="live 500 50")
        stops.append(await timed(other.CancelRun(thread_id=thread_id)))
    figures["Stop through another instance, median (ms)"] = median(stops)
    figures["Stop through another instance, slowest of 30 (ms)"] = max(stops)
    for size in (20, 1000):
        thread_id = await rows.grown(system, size)
        times = [await timed(whole_snapshot(keep, thread_id, size)) for _ in range(40)]
        figures[f"Whole history over gRPC, {size:,} messages (ms)"] = median(times)
    figures["First token over gRPC, new thread (ms)"] = median(
        [await first_token(keep) for _ in range(40)]
    )
    return figures
