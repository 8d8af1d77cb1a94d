"""The measurements. Each takes a `System` and returns figures by row name."""

import asyncio
import time
from statistics import median, quantiles
from typing import NamedTuple
from uuid import uuid4

from tests.bench import load

TOKENS, SPREAD = 500, 2

HELD = "Live runs held by one process"
TURNS = "Short turns a second, 32 callers"
OWN_CPU = "Load generator's CPU, 200 live runs (% of a core)"
OWN_LAG = "Load generator's lag, p99, 200 live runs (ms)"
# Rows where more is better, and rows that only show whether the others can be trusted.
RATES, CHECKS = {HELD, TURNS}, {OWN_CPU, OWN_LAG}


def p99(values):
    return quantiles(values, n=100)[-1]


class Paced(NamedTuple):
    """In milliseconds, but for the load generator's share of a core."""

    delay: float
    first_token: float
    own_lag: float
    own_share: float


async def paced(system, runs):
    began, own, lags = time.monotonic(), time.process_time(), []
    responses = asyncio.gather(
        *(load.live_run(system.door, str(uuid4()), TOKENS, SPREAD * n / runs) for n in range(runs))
    )
    while not responses.done():
        due = time.monotonic() + 0.02
        await asyncio.sleep(0.02)
        lags.append((time.monotonic() - due) * 1000)
    share = (time.process_time() - own) / (time.monotonic() - began)
    delays, firsts = [], []
    for parts, sent in responses.result():
        tokens = load.tokens_in(parts, TOKENS)
        delays += [load.milliseconds(came - left) for left, came in tokens]
        firsts.append(load.milliseconds(tokens[0][1] - sent))
    return Paced(p99(delays), median(firsts), p99(lags), share)


async def live_runs(system, runs=200):
    cpu, statements = system.cpu(), system.statements and system.statements()
    found = await paced(system, runs)
    figures = {
        "CPU per token, 200 live runs (µs)": (system.cpu() - cpu) / runs / TOKENS * 1e6,
        "Token delay, p99, 200 live runs (ms)": found.delay,
        OWN_CPU: found.own_share * 100,
        OWN_LAG: found.own_lag,
    }
    if system.statements:
        figures["SQL statements per live run"] = (system.statements() - statements) / runs
    return figures


async def capacity(system):
    """The most runs with the p99 token delay and the median first token both under 250 ms."""
    held, failed = 0, 3200
    while failed - held > max(50, held // 10):
        runs = (held + failed) // 100 * 50 if failed < 3200 else min(2 * held or 400, 3000)
        found = await paced(system, runs)
        held, failed = (runs, failed) if max(found.delay, found.first_token) < 250 else (held, runs)
    return {HELD: held}


async def short_turns(system, callers=32, seconds=3):
    deadline = time.monotonic() + seconds

    async def caller():
        connection, turns = await system.door.open(), 0
        while time.monotonic() < deadline:
            await load.short_turn(connection, str(uuid4()))
            turns += 1
        connection.close()
        return turns

    turns = await asyncio.gather(*(caller() for _ in range(callers)))
    return {TURNS: sum(turns) / seconds}


async def grown(system, messages):
    thread_id, connection = str(uuid4()), await system.door.open()
    for _ in range(messages // 2):
        await load.short_turn(connection, thread_id, 2000)
    connection.close()
    return thread_id


async def threads(system):
    connection = await system.door.open()
    figures, long_ones = {}, []
    for size, count in ((20, 15), (1000, 5)):
        long_ones = names = await asyncio.gather(*(grown(system, size) for _ in range(count)))
        times = [await load.history(connection, names[n % count], size) for n in range(40)]
        figures[f"Whole history, {size:,} messages (ms)"] = median(times)
        if system.other_door:
            other = await system.other_door.open()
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
    for row, door in (("same", system.door), ("another", system.other_door)):
        if door:
            thread_id = str(uuid4())
            run = asyncio.create_task(load.live_run(system.door, thread_id, 150))
            await asyncio.sleep(0.5)
            connection = await door.open()
            parts, _ = await connection.history(thread_id)
            connection.close()
            await run
            delays = load.delays(parts, 150, since=parts[0][0])
            figures[f"Token delay after rejoining, {row} instance (ms)"] = median(delays)
    return figures


MEASUREMENTS = {each.__name__: each for each in (live_runs, short_turns, threads, rejoin, capacity)}
