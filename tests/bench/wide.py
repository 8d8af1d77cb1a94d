"""Every call through every interface, and runs of shapes that the other parts do not have."""

from collections import defaultdict
from statistics import median
from uuid import uuid4

from tests.bench import interfaces, report, scripts
from tests.bench.commands import time_calls
from tests.support import events as ev

SAMPLES = 9
SHAPES = {
    "20 tool calls": "tools 20",
    "4 interleaved streams, 1,000 tokens": "interleaved 1000",
    "A state patch for each of 500 tokens": "patches 500",
    "A 1 MB tool result": "large 1000000",
    "1,000 tokens of Chinese": "chinese 1000",
}


async def calls(lab, options):
    await _on_both_databases(lab, lambda ways: _each(ways, time_calls))


async def shapes(lab, options):
    await _on_both_databases(lab, _time_shapes)


async def _on_both_databases(lab, measure):
    installed = await interfaces.installed_sdks(lab)
    for title, database in (("MySQL", lab.database()), ("SQLite", None)):
        ways = await interfaces.all_of(lab, await lab.launch(database), installed)
        lines = []
        for row, times in (await measure(ways)).items():
            cells = [report.spread([median(times[way])] if times[way] else []) for way in ways]
            ratios = report.ratios(times["gRPC"], times["SSE"])
            lines.append([row, *cells, report.number(median(ratios)) if ratios else ""])
        report.table([f"{title}, median (ms)", *ways, "gRPC ÷ SSE"], lines)


async def _each(ways, measure):
    figures = defaultdict(lambda: defaultdict(list))
    for way, interface in ways.items():
        for row, times in (await measure(interface, ways["gRPC"])).items():
            figures[row][way] = times
    return figures


async def _time_shapes(ways):
    figures = defaultdict(lambda: defaultdict(list))
    for row, text in SHAPES.items():
        kind, number = text.split()
        sent = len(getattr(scripts, kind)({"runId": ""}, int(number)))
        for _ in range(SAMPLES):
            thread_id = str(uuid4())
            for way, interface in ways.items():
                elapsed, events = await _run(interface, thread_id, text)
                assert len(events) >= sent + 2
                figures[row][way].append(elapsed)
            for way, interface in ways.items():
                elapsed, messages = await _history(interface, thread_id)
                assert sum(message["role"] == "user" for message in messages) == len(ways)
                figures[f"{row}: history of {len(ways)} turns"][way].append(elapsed)

    restated, resent = str(uuid4()), str(uuid4())
    for _ in range(100):
        await _run(ways["SSE"], restated, "restating 1000")
        await _run(ways["SSE"], resent, "short 2000")
    for _ in range(SAMPLES):
        for way, interface in ways.items():
            elapsed, events = await _run(interface, restated, "restating 1000")
            assert ev.only("STATE_SNAPSHOT", events[-3:])
            figures["An agent that restates over 200 messages"][way].append(elapsed)
            _, held = await _history(ways["SSE"], resent)
            elapsed, events = await _run(interface, resent, "short 2000", held)
            assert ev.said(events) == scripts.words(2000)
            figures["A client that resends over 200 messages"][way].append(elapsed)
    return figures


async def _run(interface, thread_id, text, held=()):
    messages = [*held, ev.user(str(uuid4()), text)]
    elapsed, events = await interface.events(
        "Run", thread_id=thread_id, input={"messages": messages}
    )
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return elapsed, events


async def _history(interface, thread_id):
    elapsed, events = await interface.events("Snapshot", thread_id=thread_id)
    assert events[-1]["type"] == "RUN_FINISHED"
    parts = [event.get("input", event).get("messages", []) for event in events]
    return elapsed, [message for part in parts for message in part]
