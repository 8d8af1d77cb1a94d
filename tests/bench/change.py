"""This checkout against an earlier one, over SSE and gRPC, measured in turns."""

import sys
from collections import defaultdict

from tests.bench import report, rows


async def measure(lab, options):
    keeps = []
    for python in (options.before.absolute() / ".venv/bin/python", sys.executable):
        database = lab.database()
        keeps.append([await lab.launch(database, python=python) for _ in range(2)])
    lines = []
    for way, over_grpc in (("SSE", False), ("gRPC", True)):
        systems = [lab.system(*each, over_grpc=over_grpc) for each in keeps]
        figures = defaultdict(lambda: ([], []))
        for name in options.rows:
            for number in range(options.rounds):
                order = (1, 0) if number % 2 else (0, 1)  # Neither always goes first.
                found = await _round(name, [systems[side] for side in order])
                for side, each in zip(order, found, strict=True):
                    for row, value in each.items():
                        figures[row][side].append(value)
        for row, (before, after) in figures.items():
            columns = before, after, rows.costs(row, after, before)
            lines.append([row, way, *map(report.spread, columns)])
    report.table(["", "Over", "Before", "After", "Times the cost"], lines)


async def _round(name, systems):
    if name == "threads":
        return await rows.threads_in_turns(systems)
    return [await rows.MEASUREMENTS[name](system) for system in systems]
