"""What the sidecar costs a token, and how long a crash keeps tokens from a viewer who resumes."""

import asyncio
import re
import time
from contextlib import suppress
from statistics import median
from uuid import uuid4

import aiohttp

from tests.bench import report
from tests.support import events as ev
from tests.support.process import Process
from tests.support.programs import free_port
from tests.support.sidecar import sidecar_for

# Each token has its number, and the time at which it was sent.
_TOKEN = re.compile(r"\((\d+)@(\d+)\)")
_CURSOR = re.compile(r"^id: (.*)\n\n", re.MULTILINE)


async def measure(lab, options):
    figures = {}
    for _ in range(options.rounds):
        async with lab.apart() as own:
            direct = await own.launch(own.database())
            held, _ = await _pair(own)
            delays = [await _token_delay(each) for each in (direct, held)]
        figures.setdefault("Token delay without the sidecar, median (ms)", []).append(delays[0])
        figures.setdefault("Added by the sidecar (ms)", []).append(delays[1] - delays[0])
        for count in (1, 200):
            async with lab.apart() as own:
                gaps = await _gaps(await _pair(own), count)
            row = f"From `kill -9` to a new token, {count} live"
            figures.setdefault(f"{row}: median (ms)", []).append(median(gaps))
            if count > 1:
                figures.setdefault(f"{row}: slowest (ms)", []).append(max(gaps))
    report.listing(figures)


async def _pair(lab):
    database, servers = lab.database(), [f"127.0.0.1:{free_port()}" for _ in range(2)]
    sidecar = await lab.stack.enter_async_context(sidecar_for(lab.agent, servers))
    instances = []
    for server in servers:
        where = ["--database", database, "--data-dir", lab.folder(), "--grpc", server]
        instances.append(await Process.launch("--agent", sidecar.url, *where))
        lab.stack.push_async_callback(instances[-1].close)
        await instances[-1].say(ev.user("warm", "live 1 50"), threadId=server)
        await instances[-1].ListThreads()
    return instances


async def _token_delay(keep):
    stream, delays = await keep.start(ev.user("U", "live 250 50"), threadId=str(uuid4())), []
    while await stream.read():
        now = time.monotonic_ns()
        delays += [(now - int(sent)) / 1e6 for _, sent in _TOKEN.findall(ev.said(stream.events))]
        stream.events.clear()
    return median(delays)


async def _resuming(instances, text):
    """Yields the text of each read, over SSE. Parsing more would take the servers' CPU."""
    body = {"threadId": str(uuid4()), "runId": "r", "messages": [ev.user("U", text)]}
    cursor = ""
    for keep in instances:
        with suppress(aiohttp.ClientError):
            async with keep.session.post(
                keep.url, json=body, params={"cursor": cursor}
            ) as response:
                pending = ""
                async for data in response.content.iter_any():
                    pending += data.decode()
                    if ends := list(_CURSOR.finditer(pending)):
                        yield pending[: ends[-1].end()]
                        cursor, pending = ends[-1][1], pending[ends[-1].end() :]


async def _gaps(instances, count):
    """For each viewer, the time until it has a token that was sent after the kill."""
    tokens, killed_at = 160, float("inf")

    async def view():
        numbers, gap = [], None
        async for text in _resuming(instances, f"live {tokens} 20"):
            for number, sent in _TOKEN.findall(text):
                numbers.append(int(number))
                if gap is None and int(sent) > killed_at:
                    gap = (time.monotonic_ns() - killed_at) / 1e6
        assert numbers == list(range(tokens)), "a viewer had a gap or a repeat"
        return gap

    viewers = asyncio.gather(*(view() for _ in range(count)))
    await asyncio.sleep(4)
    killed_at = time.monotonic_ns()
    await instances[0].kill()
    return await viewers
