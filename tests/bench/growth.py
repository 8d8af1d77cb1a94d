"""What happens at ten times the usual size."""

import asyncio
import time
from statistics import median
from uuid import uuid4

import psutil

from tests.bench import load, report, rows
from tests.bench.commands import imported
from tests.support.waiting import until
from threadkeep.store import tables

SOAK_MINUTES = 10


async def measure(lab, options):
    figures = {}
    for measurement in (paging, long_runs, viewers, watchers, stalls, storage, starting):
        async with lab.apart() as own:
            figures |= await measurement(own)
    report.listing(figures)


async def paging(lab):
    keep = await lab.launch(lab.database())
    connection = await lab.system(keep).door.open()
    threads = [await imported(keep, messages) for messages in (10_000, 20)]
    times = [[await load.history(connection, t, 20, limit=20) for t in threads] for _ in range(100)]
    long, small = map(median, zip(*times, strict=True))
    return {"Newest page of 10,000 messages ÷ all of 20": long / small}


async def long_runs(lab):
    system = lab.system(await lab.launch(lab.database()))

    async def cost(runs, tokens):
        before = system.cpu()
        for _ in range(runs):
            parts, _ = await load.live_run(system.door, str(uuid4()), tokens, pace=10_000)
            load.tokens_in(parts, tokens)
        return system.cpu() - before

    return {
        "CPU per token, a run of 100,000 ÷ of 1,000": await cost(1, 100_000) / await cost(100, 1000)
    }


async def viewers(lab):
    door, thread_id = lab.system(await lab.launch(lab.database())).door, str(uuid4())
    connections = [await door.open() for _ in range(1000)]
    run = asyncio.create_task(load.live_run(door, thread_id, 600))
    await asyncio.sleep(0.2)
    following = asyncio.gather(*(each.history(thread_id) for each in connections))
    await until(lambda: all(getattr(each, "parts", None) for each in connections))
    joined = time.monotonic_ns()
    await run
    delays = [delay for parts, _ in await following for delay in load.delays(parts, 600, joined)]
    for connection in connections:
        connection.close()
    return {"Token delay, p99, 1,000 viewers of one run (ms)": rows.p99(delays)}


async def watchers(lab, count=5000):
    """Each on a gRPC connection and a thread of its own, which holds 20 KB."""
    keep = await lab.launch(lab.database())
    door, process = lab.system(keep, over_grpc=True).door, psutil.Process(keep.child.pid)
    writer, watching = await door.open(), []
    for number in range(count):
        await load.short_turn(writer, f"t{number}", 20_000)
    before = process.memory_info().rss
    for number in range(count):
        connection = await door.open()
        lab.stack.callback(connection.close)
        watching.append(asyncio.create_task(connection.watch(f"t{number}")))
        lab.stack.callback(watching[-1].cancel)
        await until(lambda c=connection: b"short" in load.whole(getattr(c, "parts", [])), pause=0)
    grown = process.memory_info().rss - before
    return {"Memory for each of 5,000 idle watchers (KB)": grown / count / 1000}


async def stalls(lab):
    """The longest that another run's tokens wait while something large goes by."""
    keep, figures = await lab.launch(lab.database()), {}
    long = await imported(keep, 10_000, size=2000)
    for way, over_grpc in (("SSE", False), ("gRPC", True)):
        door = lab.system(keep, over_grpc=over_grpc).door
        connection = await door.open()
        for what, ask in {
            "a 1 MB tool result": lambda c=connection: c.run(str(uuid4()), "large 1000000"),
            "a 10,000-message history": lambda c=connection: c.history(long),
        }.items():
            await ask()
            run = asyncio.create_task(load.live_run(door, str(uuid4()), 1000, pace=500))
            while not run.done():
                await asyncio.sleep(0.3)
                await ask()
            worst = max(load.delays((await run)[0], 1000))
            figures[f"Longest token delay beside {what}, {way} (ms)"] = worst
    return figures


async def storage(lab):
    figures = {}
    for row, text in (("plain", "prose 1000"), ("restating", "restating 1000")):
        keep = await lab.launch(database := lab.database())
        connection = await lab.system(keep).door.open()
        for _ in range(100):
            await connection.run("t", text)
        parts, _ = await connection.history("t")
        assert connection.count_messages(load.whole(parts)) >= 200
        transcript = load.whole(parts).split(b"\n\n")[1]
        stored = sum(_bytes_in(lab, database, table) for table in tables.metadata.sorted_tables)
        figures[f"Stored bytes ÷ the transcript's, {row} agent"] = stored / len(transcript)
    return figures


def _bytes_in(lab, database, table):
    lengths = " + ".join(f"COALESCE(LENGTH(`{column.name}`), 0)" for column in table.c)
    [[total]] = lab.mysql.query(f"SELECT SUM({lengths}) FROM {table}", database.rpartition("/")[2])
    return int(total or 0)


async def starting(lab):
    database, times = lab.database(), []
    for _ in range(4):
        began = time.monotonic()
        keep = await lab.launch(database)
        assert await keep.is_ready()
        times.append(time.monotonic() - began)
    return {"Ready, on an empty database (s)": times[0], "Ready, after that (s)": times[1:]}


async def soak(lab, options):
    """Live runs and short turns without a pause."""
    system = lab.system(await lab.launch(lab.database()))
    began, figures = time.monotonic(), {}
    for minute in range(1, SOAK_MINUTES + 1):
        while time.monotonic() < began + 60 * minute:
            await asyncio.gather(rows.paced(system, 100), rows.short_turns(system, 4, seconds=10))
        figures[f"Memory after {minute} min (MB)"] = system.processes[0].memory_info().rss / 1e6
    report.listing(figures)
