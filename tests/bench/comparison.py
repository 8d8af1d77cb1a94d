"""Threadkeep, the bare relay and any peers, measured in turns."""

from collections import defaultdict

from tests.bench import report, rows


async def streams(lab, options):
    return await _compare(lab, options, rows.ROWS, options.rounds)


async def capacity(lab, options):
    return await _compare(lab, options, [rows.capacity], 1)


async def _compare(lab, options, measurements, rounds):
    """Prints a table, and gives how many times better than the first peer each row is."""
    peers = [await lab.peer(*peer) for peer in options.peer]
    systems = [await lab.threadkeep(), await lab.relay(), *peers]
    figures = defaultdict(lambda: defaultdict(list))
    for measurement in measurements:
        for _ in range(rounds):
            for system in systems:
                for row, value in (await measurement(system)).items():
                    figures[row][system.name].append(value)

    header = ["", "Threadkeep", "Bare relay", "Threadkeep ÷ relay"]
    header += [title for peer in peers for title in (peer.name, "Times better")]
    lines, leads = [], {}
    for row, found in figures.items():
        ours, floor = found["Threadkeep"], found["Bare relay"]
        columns = [ours, floor, report.ratios(ours, floor)]
        for peer in peers:
            pair = (ours, found[peer.name])
            lead = report.ratios(*(pair if row in rows.RATES else reversed(pair)))
            columns += [found[peer.name], [] if row in rows.CHECKS else lead]
            if columns[-1]:
                leads.setdefault(row, lead)
        lines.append([row, *map(report.spread, columns)])
    report.table(header, lines)
    return leads
