"""What one greedy caller may cost a real server: memory, time, and another user's run.

async with capped(keep), neighbour(keep, agent, signed("bob")):
    ...  # Be greedy.
"""

import asyncio
import threading
import time
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import Client

MIB = 2**20


@dataclass
class Usage:
    peak_mib: float = 0


@asynccontextmanager
async def capped(process, mib=600, seconds=90):
    """Fail if the block takes longer, or if the server's resident memory passes `mib`.

    A server that passes it is killed, before it can hurt the machine.
    """
    server, usage, done = psutil.Process(process.child.pid), Usage(), threading.Event()

    def watch():  # In a thread, as a greedy test may keep its own loop busy.
        with suppress(psutil.NoSuchProcess):
            while True:
                usage.peak_mib = max(usage.peak_mib, server.memory_info().rss / MIB)
                if usage.peak_mib > mib:
                    server.kill()
                if done.wait(0.005):
                    return

    watcher = threading.Thread(target=watch, name="memory cap")
    watcher.start()
    try:
        async with asyncio.timeout(seconds):
            yield usage
    finally:
        done.set()
        watcher.join()
        assert usage.peak_mib <= mib, f"the server took {usage.peak_mib:.0f} MiB of {mib}"


@dataclass
class Tokens:
    count: int = 0
    # From the agent to the viewer, in seconds. It is for benchmarks: tests do not depend on speed.
    longest_wait: float = 0


@asynccontextmanager
async def neighbour(process, agent, headers=None):
    """Keep another user in mid-answer, and fail unless all of it is shown and stored.

    Enter it while nobody else calls `agent`, whose script it then leaves as it was.
    """
    client = Client(process.url.removeprefix("http://"), process.grpc_address)
    client.headers = headers or {"X-Threadkeep-User": "neighbour"}
    thread, script, tokens = {"threadId": f"neighbour-{uuid.uuid4()}"}, agent.script, Tokens()
    done = asyncio.Event()

    async def talk():
        while not done.is_set():
            began = time.monotonic()
            await call.send(ev.delta("a", "."))
            tokens.count += 1
            await stream.until_said("-" + "." * tokens.count)
            tokens.longest_wait = max(tokens.longest_wait, time.monotonic() - began)
            await asyncio.sleep(0.02)

    try:
        stream, call = await mid_text(client, agent, "-", **thread)
        agent.script = script
        talking = asyncio.create_task(talk(), name="neighbour")
        try:
            yield tokens
        except BaseException:
            talking.cancel()
            await asyncio.gather(talking, return_exceptions=True)
            raise
        done.set()
        await talking
        await call.finish(ev.end("a"))
        assert (ending := (await stream.rest())[-1])["type"] == "RUN_FINISHED", ending
        assert await client.contents(thread) == ["U1", "-" + "." * tokens.count]
    finally:
        await client.close()
