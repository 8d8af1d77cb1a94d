"""Times each command over gRPC: on a small thread, on a long one, and among many threads."""

import asyncio
import time
from collections import defaultdict
from statistics import median
from uuid import uuid4

from tests.bench import report
from tests.support import events as ev
from tests.support.store import open_writer
from threadkeep.store.records import Change, Thread, ThreadKey

SAMPLES = 25


async def imported(keep, messages):
    thread_id = str(uuid4())
    turns = [
        (ev.user(f"U{n}", "short 200"), ev.assistant(f"A{n}", "x" * 200))
        for n in range(messages // 2)
    ]
    await keep.say(*[message for turn in turns for message in turn][:-1], threadId=thread_id)
    return thread_id


async def add_threads(database_url, count):
    """Straight into the store, for the same user as all the others."""
    async with open_writer(database=database_url) as (_, writer):
        for first in range(0, count, 5000):
            keys = [
                ThreadKey.of("default", "anonymous", f"filler {first + n}") for n in range(5000)
            ]
            changes = [
                Change(key, Thread(1, updated_at=first + n + 1)) for n, key in enumerate(keys)
            ]
            await asyncio.gather(*map(writer.commit, changes))


async def time_commands(keep, messages):
    times = defaultdict(list)

    async def timed(name, **fields):
        began = time.perf_counter()
        response = await getattr(keep, name)(**fields)
        times[name].append((time.perf_counter() - began) * 1000)
        return response

    thread_id, last = await imported(keep, messages), f"U{messages // 2 - 1}"
    thread = {"thread_id": thread_id}
    for _ in range(SAMPLES):
        await timed("Enqueue", text="live 500 50", **thread)
        items = [(await timed("Enqueue", text="live 500 50", **thread)).item.id for _ in range(2)]
        await timed("ListQueue", **thread)
        await timed("EditItem", item_id=items[0], text="live 499 50", **thread)
        await timed("MoveItem", item_id=items[1], index=0, **thread)
        await timed("RemoveItem", item_id=items[0], **thread)
        await timed("SendNow", item_id=items[1], **thread)
        await timed("CancelRun", **thread)
        await timed("Rollback", message_id="U1", **thread)
        await timed("CancelRollback", **thread)
        await keep.Rollback(message_id=last, **thread)
        await timed("SwitchBranch", message_id=last, **thread)
        await timed("UpdateThread", title="Renamed", **thread)
        await timed("GetThread", **thread)
        await timed("ListThreads", page_size=20)
        await timed("ListMessages", page_size=20, **thread)
        await timed("ListRuns", page_size=10, **thread)
    # Long threads are slow to make, and each is erased in the background after its deletion.
    for doomed in [await imported(keep, messages) for _ in range(3)]:
        await keep.GetThread(thread_id=doomed)
        await timed("DeleteThread", thread_id=doomed)
        await asyncio.sleep(1)
    return {name: median(samples) for name, samples in times.items()}


async def measure(lab, options):
    keep = await lab.launch(database := lab.database())
    for _ in range(20):
        await imported(keep, 2)
    small, long = await time_commands(keep, 20), await time_commands(keep, 10_000)
    await add_threads(database, 100_000)
    among_many = await time_commands(keep, 20)
    lines = [
        [name, f"{ms:.1f}", *(f"{c[name]:.1f} ({c[name] / ms:.1f}x)" for c in (long, among_many))]
        for name, ms in small.items()
    ]
    report.table(["Median (ms)", "20 messages", "10,000 messages", "among 100,000 threads"], lines)
