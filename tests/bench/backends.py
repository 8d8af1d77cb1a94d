"""Webhooks, import, search and the calls across users, in a database of a million messages."""

import asyncio
import json
import random
import sys
import time
from itertools import accumulate
from pathlib import Path
from statistics import median
from uuid import uuid4

from tests.bench import report, rows
from tests.bench.interfaces import Connect, Grpc
from tests.support.programs import output
from tests.support.waiting import until
from tests.support.webhooks import SECRET

THREADS = 10_000
# Each user's messages in a thread.
USERS = {"short": 10, "long": 90}
# Words are as unevenly common as in prose. The rank of each that is searched for:
QUERIES = {"common": [0], "in between": [3000], "rare": [45_000], "three words": [5, 300, 2000]}
_WORDS = [f"{random.Random(n).randbytes(2).hex()}{n}" for n in range(50_000)]
_WEIGHTS = list(accumulate(1 / (rank + 1) ** 1.1 for rank in range(len(_WORDS))))


class _Receiver(asyncio.Protocol):
    """As cheap as one can be, as it shares the cores with the server."""

    def __init__(self, arrivals):
        self._arrivals, self._data = arrivals, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._data += data
        if self._data.endswith(b"}}"):
            self._arrivals.append(time.perf_counter())
            self._data = b""
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")


async def webhooks(lab, options):
    arrivals = []
    server = await asyncio.get_running_loop().create_server(
        lambda: _Receiver(arrivals), "127.0.0.1"
    )
    lab.stack.callback(server.close)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
    plain = await lab.launch(lab.database(), "--no-search")
    searched = await lab.launch(lab.database())
    both = await lab.launch(lab.database(), "--webhook", url, "--webhook-secret", SECRET)

    delays = []
    for _ in range(50):
        arrivals.clear()
        await both.say("short 1000", threadId=str(uuid4()))
        ended = time.perf_counter()
        await until(lambda: arrivals, pause=0)
        delays.append(max(arrivals[0] - ended, 0) * 1000)

    rates = {keep: [] for keep in (plain, searched, both)}
    for _ in range(3 * options.rounds + 1):  # Many short ones, as the machine's speed drifts.
        for keep, found in rates.items():
            found += (await rows.short_turns(lab.system(keep), seconds=2)).values()
            await asyncio.sleep(1)  # What it has left to index is not for the next to pay.
    without, with_search, with_both = (found[1:] for found in rates.values())
    report.listing(
        {
            "From a viewer's having the ending to the webhook (ms)": delays,
            "Short turns a second, with neither": without,
            "With search, as a share of that": report.ratios(with_search, without),
            "With search and a webhook": report.ratios(with_both, without),
        }
    )


def _write_log(path, user, messages):
    chance = random.Random(user)
    with path.open("w") as file:
        for number in range(THREADS):
            said = [
                {
                    "role": "assistant" if n % 2 else "user",
                    "content": _prose(chance, 60 if n % 2 else 15),
                }
                for n in range(messages)
            ]
            time = 1_600_000_000 + number * 1000
            thread = {"id": f"t{number}", "userId": user, "createdAt": time, "messages": said}
            print(json.dumps(thread), file=file)


def _prose(chance, words):
    return " ".join(chance.choices(_WORDS, cum_weights=_WEIGHTS, k=words))


async def _seconds(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _until_found(keep, word):
    async def is_found():
        return (await keep.ListThreads(user_id="short", query=word)).threads

    await until(is_found, 60, pause=0.02)


async def _turn_to_found(keep):
    await keep.Run(
        user_id="short", thread_id=(word := uuid4().hex), text=f"short 200; {word}"
    ).rest()
    return await _seconds(_until_found(keep, word))


async def search(lab, options):
    keep, folder, figures = await lab.launch(database := lab.database()), Path(lab.folder()), {}
    name = database.rpartition("/")[2]

    def command(*words):
        return output(sys.executable, "-m", "threadkeep", *words, "--server", keep.grpc_address)

    def is_indexed():
        return not lab.mysql.query("SELECT 1 FROM search_backlog LIMIT 1", name)

    for user, messages in USERS.items():
        _write_log(log := folder / user, user, messages)
        seconds = await _seconds(command("import", log))
        figures[f"Import, threads of {messages} (messages a second)"] = THREADS * messages / seconds
        if user == "long":
            figures[
                "From a turn's end to its being found, as the import ends (s)"
            ] = await _turn_to_found(keep)
        seconds += await _seconds(until(is_indexed, 3600, pause=0.2))
        figures[f"The same until all is indexed, threads of {messages}"] = (
            THREADS * messages / seconds
        )
    figures["From a turn's end to its being found (s)"] = [
        await _turn_to_found(keep) for _ in range(9)
    ]

    async def timed(interface, method, **fields):
        return median([(await interface.call(method, **fields))[0] for _ in range(15)])

    lines, interfaces = [], (Grpc(keep), Connect(keep))
    calls = {
        f"Search, {kind}, threads of {messages}": (
            "ListThreads",
            {"user_id": user, "query": " ".join(_WORDS[rank] for rank in ranks)},
        )
        for user, messages in USERS.items()
        for kind, ranks in QUERIES.items()
    } | {
        "Search, a word that nothing has, threads of 90": (
            "ListThreads",
            {"user_id": "long", "query": "none"},
        ),
        "A filter that no thread passes": (
            "ListThreads",
            {"user_id": "long", "metadata_json": '{"k": 1}'},
        ),
        "ListAllThreads": ("ListAllThreads", {}),
        "ListLiveRuns": ("ListLiveRuns", {}),
        "GetUsage": ("GetUsage", {}),
        "GetRun": ("GetRun", {"user_id": "long", "thread_id": "t1"}),
    }
    for row, (method, fields) in calls.items():
        lines.append(
            [row, *[report.number(await timed(each, method, **fields)) for each in interfaces]]
        )

    seconds = await _seconds(command("export", "short", "-o", folder / "export"))
    figures["Export, threads of 10 (messages a second)"] = THREADS * USERS["short"] / seconds
    figures["Erasing that user (s)"] = await _seconds(command("erase", "short", "--yes"))
    seconds = await _seconds(command("import", folder / "export"))
    figures["Importing their export (messages a second)"] = THREADS * USERS["short"] / seconds
    report.listing(figures)
    report.table(["Median (ms)", "gRPC", "Connect"], lines)
