"""The measurements. Each takes a `System` and returns figures by row name."""

import asyncio
import time
from dataclasses import dataclass, field
from statistics import median, quantiles
from uuid import uuid4

import psutil

from tests.bench import load
from tests.bench.load import Connection

TOKENS, SPREAD = 500, 2


@dataclass
class System:
    name: str
    port: int
    # A second instance on the same database, which has seen none of the threads.
    other_port: int | None = None
    pids: list[int] = field(default_factory=list)
    statements: object = None

    def cpu(self):
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self.pids)


def p99(values):
    return quantiles(values, n=100)[-1]


async def paced(system, runs):
    """Token delays and first-token times, and the load generator's own share of a core."""
    began, own = time.monotonic(), time.process_time()
    starts = [
        load.live_run(system.port, str(uuid4()), TOKENS, SPREAD * n / runs) for n in range(runs)
    ]
    responses = await asyncio.gather(*starts)
    share = (time.process_time() - own) / (time.monotonic() - began)
    delays = [delay for parts, _ in responses for delay in load.delays(parts, TOKENS)]
    firsts = [next(at for at, body in parts if b"@" in body) - sent for parts, sent in responses]
    return p99(delays), load.milliseconds(median(firsts)), share


async def live_runs(system, runs=200):
    cpu, statements = system.cpu(), system.statements and system.statements()
    delay, _, share = await paced(system, runs)
    figures = {
        "CPU per token, 200 live runs (µs)": (system.cpu() - cpu) / runs / TOKENS * 1e6,
        "Token delay, p99, 200 live runs (ms)": delay,
        "Load generator's CPU, 200 live runs (% of a core)": share * 100,
    }
    if system.statements:
        figures["SQL statements per live run"] = (system.statements() - statements) / runs
    return figures


async def capacity(system):
    held = 0
    for runs in range(400, 2001, 100):
        delay, first, _ = await paced(system, runs)
        if max(delay, first) >= 250:
            break
        held = runs
    return {"Live runs held under 250 ms, in steps of 100 from 400": held}


async def short_turns(system, callers=32, seconds=3):
    deadline = time.monotonic() + seconds

    async def caller():
        connection, turns = await Connection.to(system.port), 0
        while time.monotonic() < deadline:
            await load.short_turn(connection, str(uuid4()))
            turns += 1
        connection.close()
        return turns

    turns = await asyncio.gather(*(caller() for _ in range(callers)))
    return {"Short turns a second, 32 callers": sum(turns) / seconds}


async def grown(system, messages):
    thread_id, connection = str(uuid4()), await Connection.to(system.port)
    for _ in range(messages // 2):
        await load.short_turn(connection, thread_id, 2000)
    connection.close()
    return thread_id


async def threads(system):
    connection = await Connection.to(system.port)
    figures, long_ones = {}, []
    for size, count in ((20, 15), (1000, 2)):
        long_ones = names = await asyncio.gather(*(grown(system, size) for _ in range(count)))
        times = [await load.history(connection, names[n % count], size) for n in range(40)]
        figures[f"Whole history, {size:,} messages (ms)"] = median(times)
        if system.other_port:
            other = await Connection.to(system.other_port)
            await load.history(other, "warms the connection", 0)
            times = [await load.history(other, name, size) for name in names]
            figures[f"Whole history, {size:,} messages, another instance (ms)"] = median(times)
            other.close()
    for row, name in (("new thread", None), ("1,000-message thread", long_ones[0])):
        times = [await load.short_turn(connection, name or str(uuid4())) for _ in range(40)]
        figures[f"First token, {row} (ms)"] = median(times)
    connection.close()
    return figures


async def rejoin(system):
    figures = {}
    for row, port in (("same", system.port), ("another", system.other_port)):
        if port:
            thread_id = str(uuid4())
            run = asyncio.create_task(load.live_run(system.port, thread_id, 150))
            await asyncio.sleep(0.5)
            connection = await Connection.to(port)
            parts, _ = await connection.post("/history", {"threadId": thread_id}, b"RUN_FINISHED")
            connection.close()
            await run
            load.delays(parts, 150)
            later = [(at, body) for at, body in parts if b"SNAPSHOT" not in body]
            figures[f"Token delay after rejoining, {row} instance (ms)"] = median(
                load.delays(later)
            )
    return figures


ROWS = [live_runs, short_turns, threads, rejoin]
