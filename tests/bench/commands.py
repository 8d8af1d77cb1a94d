"""Times each command over gRPC: on a small thread, on a long one, and among many threads."""

import asyncio
from collections import defaultdict
from statistics import median
from uuid import uuid4

from tests.bench import report
from tests.bench.interfaces import Grpc
from tests.bench.scripts import words
from tests.support import events as ev
from tests.support.store import open_writer
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store.records import Change

SAMPLES = 25


async def imported(keep, messages, size=200):
    thread_id = str(uuid4())
    turns = [
        (ev.user(f"U{n}", "short 200"), ev.assistant(f"A{n}", words(size)))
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


async def time_calls(interface, fallback, messages=20):
    """The times of each call that an interface has. `fallback` makes the others."""
    times = defaultdict(list)
    thread_id, last = await imported(fallback.keep, messages), f"U{messages // 2 - 1}"

    async def timed(name, **fields):
        if name != "ListThreads":
            fields.setdefault("thread_id", thread_id)
        if name not in getattr(interface, "NAMES", [name]):
            return (await fallback.call(name, **fields))[1]
        elapsed, responses = await interface.call(name, **fields)
        times[name].append(elapsed)
        return responses

    for _ in range(SAMPLES):
        await timed("Run", input={"messages": [ev.user(str(uuid4()), "short 1000")]})
        await timed("Enqueue", text="live 500 50")
        items = [(await timed("Enqueue", text="live 500 50"))[0].item.id for _ in range(2)]
        await timed("ListQueue")
        await timed("EditItem", item_id=items[0], text="live 499 50")
        await timed("MoveItem", item_id=items[1], index=0)
        await timed("RemoveItem", item_id=items[0])
        await timed("SendNow", item_id=items[1])
        await timed("CancelRun")
        await timed("ListRunEvents", run_id=items[1])
        await timed("Rollback", message_id="U1")
        await timed("CancelRollback")
        await fallback.call("Rollback", thread_id=thread_id, message_id=last)
        await timed("SwitchBranch", message_id=last)
        await timed("UpdateThread", title="Renamed")
        await timed("GetThread")
        await timed("ListThreads", page_size=20)
        await timed("ListMessages", page_size=20)
        await timed("ListRuns", page_size=10)
        await timed("Snapshot", limit=20)
        await timed("WatchThread", limit=20)
    await fallback.call("Run", thread_id=thread_id, text="file 100000")
    for _ in range(SAMPLES):
        await timed("ListFiles")
        await timed("ReadFile", path="notes.txt")
    # Long threads are slow to make, and each is erased in the background after its deletion.
    for doomed in [await imported(fallback.keep, messages) for _ in range(3)]:
        await timed("DeleteThread", thread_id=doomed)
        await asyncio.sleep(messages / 10_000)
    return times


async def measure(lab, options):
    keep = await lab.launch(database := lab.database())
    for _ in range(20):
        await imported(keep, 2)
    grpc = Grpc(keep)

    async def medians(messages):
        return {name: median(ms) for name, ms in (await time_calls(grpc, grpc, messages)).items()}

    small, long = await medians(20), await medians(10_000)
    await add_threads(database, 100_000)
    among_many = await medians(20)
    lines = [
        [name, f"{ms:.1f}", *(f"{c[name]:.1f} ({c[name] / ms:.1f}x)" for c in (long, among_many))]
        for name, ms in small.items()
    ]
    report.table(["Median (ms)", "20 messages", "10,000 messages", "among 100,000 threads"], lines)
