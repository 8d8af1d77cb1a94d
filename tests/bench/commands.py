"""Times each command over gRPC: on a small thread, on a long one, and among many threads."""

import asyncio
import time
from collections import defaultdict
from statistics import median
from uuid import uuid4

from tests.support import events as ev
from threadkeep.store.database import Database
from threadkeep.store.records import Change, Thread, ThreadKey
from threadkeep.store.writer import Writer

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
    database = Database(database_url)
    writer = Writer(database, 1, 1)
    for first in range(0, count, 5000):
        changes = [
            Change(ThreadKey.of("default", "anonymous", f"filler {n}"), Thread(1, updated_at=n + 1))
            for n in range(first, first + 5000)
        ]
        await asyncio.gather(*map(writer.commit, changes))
    await writer.close()
    await database.close()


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


async def measure(keep, database_url):
    for _ in range(20):
        await imported(keep, 2)
    columns = {"20 messages": await time_commands(keep, 20)}
    columns["10,000 messages"] = await time_commands(keep, 10_000)
    await add_threads(database_url, 100_000)
    columns["among 100,000 threads"] = await time_commands(keep, 20)
    return columns
