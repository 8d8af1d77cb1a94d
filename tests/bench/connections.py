"""The load generator's connections: raw sockets and little parsing, so that they cost little.

`run` and `history` give the parts of the response as (time, bytes), and when the request was sent.
"""

import asyncio
import struct
import time
from typing import NamedTuple
from uuid import uuid4

import httptools
import msgspec

from threadkeep.v1.history_service_pb2 import SnapshotRequest, SnapshotResponse, WatchThreadRequest
from threadkeep.v1.run_service_pb2 import RunRequest, RunResponse


class Door(NamedTuple):
    """A port, and what is spoken there."""

    kind: type
    port: int

    async def open(self):
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(self.kind, "127.0.0.1", self.port))[1]


class _Connection(asyncio.Protocol):
    done = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError("the server hung up"))

    def close(self):
        self.transport.close()

    async def _ask(self, request):
        self.parts, self.done = [], asyncio.get_running_loop().create_future()
        sent = time.monotonic_ns()
        self.transport.write(request)
        await self.done
        return self.parts, sent

    def _end(self):
        if not self.done.done():
            self.done.set_result(None)


class Http(_Connection):
    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)

    def data_received(self, data):
        self._now = time.monotonic_ns()
        self._parser.feed_data(data)

    def on_body(self, body):
        self.parts.append((self._now, body))

    def on_message_complete(self):
        self._end()

    async def run(self, thread_id, text):
        message = {"id": str(uuid4()), "role": "user", "content": text}
        return await self._post("/", thread_id, [message])

    async def history(self, thread_id, limit=0):
        return await self._post(f"/history?limit={limit}" if limit else "/history", thread_id, [])

    @staticmethod
    def has_finished(data):
        return b'"RUN_FINISHED"' in data

    @staticmethod
    def count_messages(data):
        return data.count(b'"role":')

    async def _post(self, path, thread_id, messages):
        body = {"threadId": thread_id, "runId": str(uuid4()), "messages": messages}
        data = msgspec.json.encode(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        answer = await self._ask(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        assert self._parser.get_status_code() == 200, self.parts
        return answer


_DATA, _HEADERS, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 4, 6, 8
_ACK = _END_STREAM = 1
_END_HEADERS, _INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 4, 4, 5
_WINDOW = 2**31 - 1


class Grpc(_Connection):
    """Just enough HTTP/2 for one call at a time. It reads no headers, and has room for 2 GB."""

    def connection_made(self, transport):
        self.transport, self._rest, self._stream = transport, b"", -1
        settings = struct.pack(">HIHI", _INITIAL_WINDOW_SIZE, _WINDOW, _MAX_FRAME_SIZE, 2**16)
        transport.write(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(_SETTINGS, 0, 0, settings)
            + _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW - 65_535))
        )

    def data_received(self, data):
        now, data, at = time.monotonic_ns(), self._rest + data, 0
        while at + 9 <= len(data):
            end = at + 9 + int.from_bytes(data[at : at + 3])
            if end > len(data):
                break
            kind, flags, payload = data[at + 3], data[at + 4], data[at + 9 : end]
            if kind == _DATA:
                self.parts.append((now, payload))
            elif kind == _HEADERS and flags & _END_STREAM:
                self._end()
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                self.transport.write(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            at = end
        self._rest = data[at:]

    async def run(self, thread_id, text):
        return await self._call("RunService/Run", RunRequest(thread_id=thread_id, text=text))

    async def history(self, thread_id, limit=0):
        request = SnapshotRequest(thread_id=thread_id, limit=limit)
        return await self._call("HistoryService/Snapshot", request)

    async def watch(self, thread_id):
        request = WatchThreadRequest(thread_id=thread_id)
        return await self._call("HistoryService/WatchThread", request)

    @staticmethod
    def has_finished(data):
        return _events(data, RunResponse)[-1].HasField("run_finished")

    @staticmethod
    def count_messages(data):
        events = _events(data, SnapshotResponse)
        return sum(
            len(e.messages_snapshot.messages) + len(e.run_started.input.messages) for e in events
        )

    async def _call(self, method, request):
        self._stream += 2
        headers = {":method": "POST", ":scheme": "http", ":path": f"/threadkeep.v1.{method}"}
        headers |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}
        literals = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in headers.items())
        data = request.SerializeToString()
        return await self._ask(
            _frame(_HEADERS, _END_HEADERS, self._stream, literals.encode())
            + _frame(_DATA, _END_STREAM, self._stream, struct.pack(">BI", 0, len(data)) + data)
        )


def _frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _events(data, kind):
    events, at = [], 0
    while at < len(data):
        start, at = at + 5, at + 5 + int.from_bytes(data[at + 1 : at + 5])
        events += kind.FromString(data[start:at]).events
    return events
