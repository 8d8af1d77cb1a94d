"""What a greedy caller does to a server of the tests' own. Each gives what it was told.

The tests check the answers. The campaign and the benchmark go through `BEHAVIOURS`.
"""

import asyncio
import base64
import io
import json
import random
import resource
import socket
import struct
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache

import grpc

from tests.support import events as ev
from tests.support.client import Client
from threadkeep.limits import MIB

ENQUEUE = "/threadkeep.v1.QueueService/Enqueue"
RUN = "/threadkeep.v1.RunService/Run"


def repeated(prefix, item, count, suffix):
    return prefix + (item + b",") * (count - 1) + item + suffix


def field(number, data):
    """A protobuf field of bytes, text or a message, without the memory of building one."""
    size, varint = len(data), b""
    while size > 127:
        size, varint = size >> 7, varint + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + varint + bytes([size]) + data


@cache
def empty_messages():
    return repeated(b'{"input":{"messages":[', b"{}", 4_000_000, b"]}}")


@cache
def user_messages(count):
    return json.dumps([ev.user(f"{n}", "x") for n in range(count)], separators=",:").encode()


@cache
def empty_lists():
    return repeated(b"[", b"[]", 31 * MIB // 3, b"]")


async def post(keep, path, data, kind="application/json", **headers):
    """The status and the text of the answer."""
    if "connect+" in kind:
        data = struct.pack(">BI", 0, len(data)) + data
    headers |= keep.headers | {"Content-Type": kind}
    async with keep.session.post(keep.url + path, data=io.BytesIO(data), headers=headers) as answer:
        return answer.status, (await answer.read()).decode(errors="replace")


def metadata(keep):
    return [(name.lower(), value) for name, value in keep.headers.items()]


async def call(keep, path, data):
    """The gRPC code and its text."""
    started = keep.channel.unary_unary(path)(data, metadata=metadata(keep))
    return (await started.code()).name, await started.details()


async def store_images(keep, thread_id="images"):
    """A thread with an image of 3 MB in each of twenty messages."""

    def message(n):
        data = base64.b64encode(random.Random(n).randbytes(3_000_000 * 3 // 4)).decode()
        source = {"type": "data", "value": data, "mimeType": "image/png"}
        return ev.user(f"U{n}", [{"type": "image", "source": source}])

    for first in range(0, 20, 5):
        said = await keep.say(*map(message, range(first, first + 5)), threadId=thread_id)
        assert said[-1]["type"] == "RUN_FINISHED"


async def list_at_once(keep, count=150, thread_id="images"):
    """How many calls ended with each code and text."""

    async def one():
        try:
            await keep.ListMessages(thread_id=thread_id)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""

    return Counter(await asyncio.gather(*(one() for _ in range(count))))


def head(keep, path, size, kind="application/json"):
    headers = {"Host": "localhost", "Content-Type": kind, "Content-Length": size} | keep.headers
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


class Socket:
    """One that reads no more than it is asked to, as asyncio's streams would."""

    def __init__(self, raw):
        self._raw, self._loop = raw, asyncio.get_running_loop()

    async def send(self, data):
        with suppress(ConnectionError):
            await self._loop.sock_sendall(self._raw, data)

    async def read(self, size=4096):
        with suppress(ConnectionError):
            return await self._loop.sock_recv(self._raw, size)
        return b""

    async def answer(self):
        """The status of a response, and the first of its text."""
        text = await self.read()
        while text.startswith(b"HTTP/1.1 4") and b"}" not in text and (more := await self.read()):
            text += more
        return int(text[9:12] or 0), text.decode(errors="replace")

    async def closed(self):
        while await self.read(MIB):
            pass


def allow_many_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))


@asynccontextmanager
async def sockets(address, count):
    host, _, port = address.removeprefix("http://").rpartition(":")
    with ExitStack() as stack:
        opened = []
        for _ in range(count):
            raw = stack.enter_context(socket.socket())
            raw.setblocking(False)
            await asyncio.get_running_loop().sock_connect(raw, (host, int(port)))
            opened.append(Socket(raw))
        yield opened


@asynccontextmanager
async def unread_histories(keep, count=47, thread_id="images", query=""):
    """Gives the start of each answer, and reads no more while the block lasts."""
    body = json.dumps({"threadId": thread_id, "protocolVersion": "1.0"}).encode()
    async with sockets(keep.url, count) as opened:
        for each in opened:
            await each.send(head(keep, f"/history{query}", len(body)) + body)
        yield await asyncio.gather(*(each.answer() for each in opened))


async def unfinished_bodies(keep, path="/", count=30):
    """Send all but the last byte of 31 MiB, and wait for the answers."""
    body = b" " * (31 * MIB)

    async def one(each):
        await each.send(head(keep, path, len(body) + 1))
        await each.send(body)
        return await each.answer()

    async with sockets(keep.url, count) as opened:
        return await asyncio.gather(*map(one, opened))


async def unfinished_messages(keep, count=30):
    """Open gRPC calls, send nothing on them, and wait for the answers."""
    calls = [keep.channel.stream_unary(ENQUEUE)(metadata=metadata(keep)) for _ in range(count)]
    return [((await each.code()).name, await each.details()) for each in calls]


@asynccontextmanager
async def another_client(keep, headers):
    client = Client(keep.url.removeprefix("http://"), keep.grpc_address)
    client.headers = headers
    try:
        yield client
    finally:
        await client.close()


async def _as_a_stranger(keep):
    async with another_client(keep, {}) as stranger:
        await post(stranger, ENQUEUE, empty_messages())


async def _many_messages(keep):
    await post(keep, "/", b'{"threadId":"t","messages":%b}' % user_messages(120_000))


async def _many_lists(keep):
    await post(keep, "/", b'{"threadId":"t","state":%b}' % empty_lists())


async def _never_reading(keep):
    async with unread_histories(keep), unread_histories(keep, query="?attachments=inline"):
        await asyncio.sleep(_HOLD_SECONDS)


async def _never_finishing(keep):
    with suppress(TimeoutError):
        await asyncio.wait_for(unfinished_bodies(keep), 2 * _HOLD_SECONDS)


async def _saying_nothing(keep):
    allow_many_sockets()
    async with sockets(keep.url, 1050):
        await asyncio.sleep(_HOLD_SECONDS)


_HOLD_SECONDS = 1
# Each takes an end user's client, who has been through `store_images`.
BEHAVIOURS = {
    "12 MB of empty messages over Connect, with no credential": _as_a_stranger,
    "150 `ListMessages` at once, of twenty 3 MB images": list_at_once,
    "120,000 user messages in a request": _many_messages,
    "31 MiB of `[],` in a request": _many_lists,
    "The images' history opened 94 times, half of them inline, and never read": _never_reading,
    "30 unfinished bodies of 31 MiB": _never_finishing,
    "1,050 silent sockets": _saying_nothing,
}
