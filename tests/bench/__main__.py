"""`make bench`: Threadkeep on MySQL and a bare relay, in one run, as ratios."""

import argparse
import asyncio
import resource
import sys
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median

import uvloop

from tests.bench import commands, files, instances, rows, sdks, web
from tests.support.mysql import own_mysql
from tests.support.process import Process
from tests.support.programs import free_port, is_listening
from tests.support.waiting import until

PARTS = ["streams", "capacity", "instances", "files", "sdks", "commands", "web"]


async def start(stack, module, *arguments):
    port = free_port()
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", module, str(port), *arguments
    )
    stack.push_async_callback(child.wait)
    stack.callback(child.kill)
    await until(lambda: is_listening(port))
    return child.pid, port


def table(header, lines):
    for line in [header, ["---"] * len(header), *lines]:
        print("| " + " | ".join(line) + " |")
    print(flush=True)


def spread(values):
    if not values:
        return ""
    low, middle, high = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (min(values), median(values), max(values))
    )
    return middle if len(values) == 1 else f"{middle} ({low} to {high})"


async def compare(systems, measurements, rounds):
    figures = defaultdict(lambda: defaultdict(list))
    for measurement in measurements:
        for _ in range(rounds):
            for system in systems:
                for row, value in (await measurement(system)).items():
                    figures[row][system.name].append(value)
    ours, floor = (system.name for system in systems)
    lines = []
    for row, found in figures.items():
        ratios = [a / b for a, b in zip(found[ours], found[floor], strict=False) if b]
        lines.append([row, spread(found[ours]), spread(found[floor]), spread(ratios)])
    table(["", ours, floor, "Ratio"], lines)


async def main(options):
    async with AsyncExitStack() as stack:
        mysql = stack.enter_context(own_mysql())
        url = stack.enter_context(mysql.database())
        _, agent_port = await start(stack, "tests.bench.agent")
        agent = f"http://127.0.0.1:{agent_port}/"
        relay_pid, relay_port = await start(stack, "tests.bench.relay", agent)
        keeps = []
        for _ in range(2):
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            flags = ["--database", url, "--agent", agent, "--data-dir", directory]
            keeps.append(await Process.launch(*flags))
            stack.push_async_callback(keeps[-1].close)
        ports = [int(keep.url.rpartition(":")[2]) for keep in keeps]
        pids = [keeps[0].child.pid, mysql.process.pid]
        systems = [
            rows.System("Threadkeep", *ports, pids, mysql.questions),
            rows.System("Bare relay", relay_port, pids=[relay_pid]),
        ]
        if "streams" in options.parts:
            await compare(systems, rows.ROWS, options.rounds)
        if "capacity" in options.parts:
            await compare(systems, [rows.capacity], 1)
        if "instances" in options.parts:
            figures = await instances.measure(systems[0], *keeps)
            table(["", "Threadkeep"], [[row, spread([value])] for row, value in figures.items()])
        if "files" in options.parts:
            figures = await files.measure(keeps[0], "--database", url, "--agent", agent)
            table(["", "Threadkeep"], [[row, spread([value])] for row, value in figures.items()])
        if "sdks" in options.parts:
            figures = await sdks.measure(keeps[0])
            table(["", "Median and range"], [[row, spread(each)] for row, each in figures.items()])
        if "web" in options.parts:
            figures = await web.measure(options.rounds, "--database", url)
            table(["", "Median and range"], [[row, spread(each)] for row, each in figures.items()])
        if "commands" in options.parts:
            columns = await commands.measure(keeps[0], url)
            (first, small), *larger = columns.items()
            lines = [
                [
                    name,
                    f"{time:.1f}",
                    *(f"{c[name]:.1f} ({c[name] / time:.1f}x)" for _, c in larger),
                ]
                for name, time in small.items()
            ]
            table(["Median (ms)", first, *(name for name, _ in larger)], lines)


parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--rounds", type=int, default=3)
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
uvloop.run(main(parser.parse_args()))
