"""The load generator: raw sockets and little parsing, so that it is not what gets measured."""

import asyncio
import re
import time
from uuid import uuid4

import httptools
import msgspec

from tests.bench.agent import short_answer

TOKEN = re.compile(rb"\((\d+)@(\d+)\)")


class Connection(asyncio.Protocol):
    """One keep-alive connection, which notes when each part of a response arrived."""

    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self.done = transport, None
        self.parser = httptools.HttpResponseParser(self)

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError("the server hung up"))

    def data_received(self, data):
        self.now = time.monotonic_ns()
        self.parser.feed_data(data)

    def on_body(self, body):
        self.parts.append((self.now, body))
        if self.last_word and self.last_word in body and not self.done.done():
            self.done.set_result(None)

    def on_message_complete(self):
        if not self.done.done():
            self.done.set_result(None)

    async def post(self, path, body, last_word=None):
        """The parts of the response, as (time, bytes), and when the request was sent."""
        data = msgspec.json.encode(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self.parts, self.last_word = [], last_word
        self.done = asyncio.get_running_loop().create_future()
        sent = time.monotonic_ns()
        self.transport.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        await self.done
        assert self.parser.get_status_code() == 200, self.parts
        return self.parts, sent

    def close(self):
        self.transport.close()


def asking(thread_id, text):
    message = {"id": str(uuid4()), "role": "user", "content": text}
    return {"threadId": thread_id, "runId": str(uuid4()), "messages": [message]}


def joining(thread_id):
    return {"threadId": thread_id, "runId": str(uuid4()), "messages": []}


def milliseconds(nanoseconds):
    return nanoseconds / 1e6


async def short_turn(connection, thread_id, size=1000):
    """Milliseconds to the first token."""
    parts, sent = await connection.post("/", asking(thread_id, f"short {size}"))
    whole = b"".join(body for _, body in parts)
    assert short_answer(size).encode() in whole
    assert b"RUN_FINISHED" in whole
    return milliseconds(next(at for at, body in parts if b"_CONTENT" in body) - sent)


async def live_run(port, thread_id, tokens, delay=0):
    """The response to a paced run, to be judged by `delays` once the load is over."""
    await asyncio.sleep(delay)
    connection = await Connection.to(port)
    try:
        return await connection.post("/", asking(thread_id, f"live {tokens} 50"))
    finally:
        connection.close()


def delays(parts, tokens=None):
    """How late each token came, in milliseconds. With `tokens`, checks that all of them did."""
    found, rest = [], b""
    for at, body in parts:
        whole, _, rest = (rest + body).rpartition(b"\n")
        found += [(int(n), at - int(sent)) for n, sent in TOKEN.findall(whole)]
    assert tokens is None or [n for n, _ in found] == list(range(tokens)), "a token was lost"
    return [milliseconds(delay) for _, delay in found]


async def history(connection, thread_id, messages):
    """Milliseconds to the end of a thread's whole history."""
    parts, sent = await connection.post("/history", joining(thread_id))
    assert b"".join(body for _, body in parts).count(b'"role":') == messages
    return milliseconds(parts[-1][0] - sent)
