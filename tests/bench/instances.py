"""What several instances cost."""

import asyncio
import time
from statistics import median
from uuid import uuid4

from tests.bench import load, report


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
    run = asyncio.create_task(load.live_run(system.door, thread_id, 400))
    await asyncio.sleep(0.2)
    connections = [await system.other_door.open() for _ in range(viewers)]
    following = asyncio.gather(*(each.history(thread_id) for each in connections))
    await asyncio.sleep(3)
    rate = await per_second(system.statements, 4)
    for connection, (parts, _) in zip(connections, await following, strict=True):
        load.delays(parts, 400)
        connection.close()
    await run
    return rate


async def measure(lab, options):
    database = lab.database()
    keep, other = await lab.launch(database), await lab.launch(database)
    system = lab.system(keep, other)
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
    report.listing(figures)
