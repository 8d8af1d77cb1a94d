"""Threadkeep, the bare relay and any peers, measured in turns."""

from collections import defaultdict

from tests.bench import chart, report, rows


async def measure(lab, options):
    peers = [await lab.peer(*peer) for peer in options.peer]
    database = lab.database()
    keeps = await lab.launch(database), await lab.launch(database)
    systems = [lab.system(*keeps), *peers, lab.system(*keeps, over_grpc=True), await lab.relay()]
    figures = defaultdict(lambda: defaultdict(list))
    for name in options.rows:
        for _ in range(options.rounds):
            for system in systems:
                for row, value in (await rows.MEASUREMENTS[name](system)).items():
                    figures[row][system.name].append(value)

    header = ["", "Threadkeep", *(title for peer in peers for title in (peer.name, "Times better"))]
    header += ["Bare relay", "Times the relay's cost", "gRPC's cost ÷ SSE's"]
    lines, leads = [], {}
    for row, found in figures.items():
        ours = found["Threadkeep"]
        columns = [ours]
        for peer in peers:
            columns += [found[peer.name], lead := rows.costs(row, found[peer.name], ours)]
            if lead:
                leads.setdefault(row, lead)
        floor, grpc = found["Bare relay"], found["Over gRPC"]
        columns += [floor, rows.costs(row, ours, floor), rows.costs(row, grpc, ours)]
        lines.append([row, *map(report.spread, columns)])
    report.table(header, lines)
    if peers and options.chart:
        options.chart.write_text(chart.svg(peers[0].name, leads))
