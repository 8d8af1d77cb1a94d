"""However an agent frames its stream, each token arrives as it is sent and none is lost."""

import asyncio
import os
import re
import ssl
import time
import zlib
from contextlib import asynccontextmanager

import pytest
import trustme
import uvloop
from yarl import URL

from tests.support import events as ev
from tests.support.agent import sse
from tests.support.waiting import until
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.pacing import Pacer
from threadkeep.runs.live import LiveRun

# Far more than aiohttp buffers before it stops reading, or inflates in one go.
LONG = [f"{number:0999} " for number in range(3000)]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


class Answer:
    def __init__(self, writer, framing):
        self.writer, self._is_chunked = writer, framing != "until closed"
        self._gzip = framing == "gzip" and zlib.compressobj(wbits=31)
        head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
        head += "Transfer-Encoding: chunked\r\n" if self._is_chunked else "Connection: close\r\n"
        head += "Content-Encoding: gzip\r\n" if self._gzip else ""
        writer.write(f"{head}\r\n".encode())

    def send(self, *events, flush=zlib.Z_SYNC_FLUSH):
        data = sse(*events)
        if self._gzip:
            data = self._gzip.compress(data) + self._gzip.flush(flush)
        self.writer.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)

    def finish(self, *events):
        self.send(*events, ev.FINISHED, flush=zlib.Z_FINISH)
        self.writer.write(b"0\r\n\r\n") if self._is_chunked else self.writer.close()


@asynccontextmanager
async def bare_agent(framing, tls=None):
    """Gives its port, and a queue with an `Answer` for each request."""
    answers, writers = asyncio.Queue(), []

    async def serve(reader, writer):
        writers.append(writer)
        while head := await reader.read(1):
            head += await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
            answers.put_nowait(Answer(writer, framing))

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        try:
            yield server.sockets[0].getsockname()[1], answers
        finally:
            for writer in writers:
                writer.transport.abort()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("framing", ["chunked", "gzip", "until closed"])
async def test_runs_in_a_row(spawn, tmp_path, framing, scheme):
    ca, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    ca.cert_pem.write_to_path(tmp_path / "ca")
    trusting = os.environ | {"SSL_CERT_FILE": str(tmp_path / "ca")}
    async with bare_agent(framing, tls if scheme == "https" else None) as (port, answers):
        keep = await spawn("--agent", f"{scheme}://127.0.0.1:{port}/", env=trusting)
        connections = set()
        for name in "ab":
            stream = await keep.start("U")
            answer = await answers.get()
            connections.add(answer.writer)
            answer.send(ev.STARTED, ev.start(name))
            for letter in "one by one":
                answer.send(ev.delta(name, letter))
                await stream.until("TEXT_MESSAGE_CONTENT")
            answer.finish(*(ev.delta(name, text) for text in LONG), ev.end(name))
            events = await stream.rest()
            assert ev.said(events) == "".join(["one by one", *LONG])
            assert events[-1]["type"] == "RUN_FINISHED"
        assert len(connections) == (2 if framing == "until closed" else 1)
        assert "Traceback" not in keep.log


async def test_a_burst_is_spread_over_turns_of_the_loop():
    async def events_by_turn():
        loop, turns = asyncio.get_running_loop(), [0]

        def hear(events):
            if not turns[-1]:
                loop.call_soon(turns.append, 0)
            turns[-1] += len(events)
            time.sleep(0.005)  # As folding them would take, while the socket fills again.

        agent = HttpAgent(URL(f"http://127.0.0.1:{port}/"), {}, Pacer())
        await agent.run(b"{}", {}, hear, None)
        await agent.close()
        return turns

    async with bare_agent("chunked") as (port, answers):
        # Unlike asyncio's own loop, uvloop reads a socket again at once if it had more.
        running = asyncio.create_task(asyncio.to_thread(uvloop.run, events_by_turn()))
        (await answers.get()).finish(*(ev.delta("a", text) for text in LONG * 3))
        turns = await running
    assert sum(turns) == 3 * len(LONG) + 1
    assert max(turns) < 1000


async def test_an_agent_waits_while_earlier_turns_are_read_for_it(host, agent, monkeypatch):
    first = await host(context_messages=1)
    agent.plays(*ev.run(*ev.call("slow", "{}")))
    await first.say("U0")
    for number in range(1, 5):
        agent.plays(*ev.run(*ev.text(f"a{number}", "...")))
        await first.say(f"U{number}")

    may_recall, recall = asyncio.Event(), LiveRun._recall_all

    async def held_back(live):
        await may_recall.wait()
        return await recall(live)

    monkeypatch.setattr(LiveRun, "_recall_all", held_back)
    async with bare_agent("chunked") as (port, answers):
        keep = await host(agent=[f"http://127.0.0.1:{port}/"], context_messages=1)
        stream = await keep.start("U5")
        answer = await answers.get()
        answer.send(ev.STARTED, *ev.text("b", "before"), ev.result("slow"), ev.start("c"))
        await stream.until_said("before")
        answer.finish(*(ev.delta("c", text) for text in LONG), ev.end("c"))
        [connection] = keep.core.agents.get("default")._session.connector._acquired
        await until(lambda: not connection.transport.is_reading())
        for _ in range(10):  # Each takes many turns, in which reading could resume.
            await keep.GetThread()
        assert connection._payload.total_bytes < 2_000_000
        may_recall.set()
        await stream.rest()
    messages = await keep.messages()
    assert ev.ids(messages)[:3] == ["U0", "slow", "slow-result"]
    assert ev.contents(messages)[-2:] == ["before", "".join(LONG)]
