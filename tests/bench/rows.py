"""The measurements. Each takes a `System` and returns figures by row name."""

import asyncio
import time
from functools import partial
from itertools import cycle, islice
from statistics import median, quantiles
from typing import NamedTuple
from uuid import uuid4

from tests.bench import load, report

TOKENS, SPREAD = 500, 2

HELD = "Live runs held by one process"
TURNS = "Short turns a second, 32 callers"
OWN_CPU = "Load generator's CPU, 200 live runs (% of a core)"
OWN_LAG = "Load generator's lag, p99, 200 live runs (ms)"
# Rows where more is better, and rows that only show whether the others can be trusted.
RATES, CHECKS = {HELD, TURNS}, {OWN_CPU, OWN_LAG}


def costs(row, first, second):
    """How many times worse the first figures are than the second."""
    if row in CHECKS:
        return []
    return report.ratios(second, first) if row in RATES else report.ratios(first, second)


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
    [figures] = await threads_in_turns([system])
    return figures


async def threads_in_turns(systems):
    """Systems take turns call by call, as the machine's speed changes even within a round."""
    figures = [{} for _ in systems]

    async def timed(row, calls):
        """`calls` has a list for each system."""
        times = [[await call() for call in one_each] for one_each in zip(*calls, strict=True)]
        for found, own in zip(figures, zip(*times, strict=True), strict=True):
            found[f"{row} (ms)"] = median(own)

    connections = [await system.door.open() for system in systems]
    for size, count in ((20, 15), (1000, 5)):
        names = [await asyncio.gather(*(grown(s, size) for _ in range(count))) for s in systems]
        row = f"Whole history, {size:,} messages"
        await timed(row, map(partial(_histories, size, 40), connections, names, strict=True))
        if systems[0].other_door:
            others = [await system.other_door.open() for system in systems]
            for other in others:
                await load.history(other, "warms the connection", 0)
            calls = map(partial(_histories, size, count), others, names, strict=True)
            await timed(f"{row}, another instance", calls)
            for other in others:
                other.close()
    await timed("First token, new thread", map(_turns, connections))
    await timed("First token, 1,000-message thread", map(_turns, connections, names, strict=True))
    for connection in connections:
        connection.close()
    return figures


def _histories(size, count, connection, names):
    return [partial(load.history, connection, name, size) for name in islice(cycle(names), count)]


def _turns(connection, names=None):
    """On the first of these threads, or each on a new one."""
    ids = [names[0] if names else str(uuid4()) for _ in range(40)]
    return [partial(load.short_turn, connection, name) for name in ids]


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
