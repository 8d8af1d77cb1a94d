"""A client of one instance, over real sockets: HTTP, and gRPC through the generated stubs."""

import asyncio
import io
import json
import ssl
import struct
from contextlib import contextmanager

import aiohttp
import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from tests.support import events as ev
from tests.support.waiting import until
from threadkeep.api.handlers import mapping
from threadkeep.api.handlers.methods import METHODS
from threadkeep.v1 import (
    admin_service_pb2_grpc,
    events_pb2,
    file_service_pb2_grpc,
    history_service_pb2_grpc,
    messages_pb2,
    queue_service_pb2_grpc,
    run_service_pb2_grpc,
)

_REQUEST_TYPES = {method.name: method.request_type for method in METHODS}
# Or the client of a restarted instance would inherit the backoff of its forerunner's.
_ALONE = [("grpc.use_local_subchannel_pool", 1)]


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(status, body)
        self.status, self.body = status, body


def reason_of(error):
    if isinstance(error, Refused):
        return error.body["code"]
    details = dict(tuple(error.trailing_metadata() or ())).get("grpc-status-details-bin")
    if details is None:
        return error.code().name
    return ErrorInfo.FromString(Status.FromString(details).details[0].value).reason


@contextmanager
def refused(reason, status=None, naming=""):
    """Expect a refusal. `status` is an HTTP status or the name of a gRPC code."""
    with pytest.raises((Refused, grpc.RpcError)) as caught:
        yield
    error = caught.value
    is_http = isinstance(error, Refused)
    assert reason_of(error) == reason, error
    assert status in (None, error.status if is_http else error.code().name)
    assert naming in (error.body["message"] if is_http else error.details())


class Stream:
    """The events of a stream, read when a test asks for them."""

    def __init__(self):
        self.events = []

    async def read(self):
        """Take in what comes next. False once the stream has ended."""
        raise NotImplementedError

    async def until(self, condition):
        """Read up to an event of a type, or until a function of the events is true."""
        start = len(self.events)
        if isinstance(kind := condition, str):
            condition = lambda events: kind in ev.kinds(events[start:])  # noqa: E731
        async with asyncio.timeout(30):
            while not condition(self.events):
                assert await self.read(), f"the stream ended with {self.events[-2:]}"
        return self

    async def until_said(self, text):
        return await self.until(lambda events: text in ev.said(events))

    async def rest(self):
        async with asyncio.timeout(60):
            while await self.read():
                pass
        return self.events


class SseStream(Stream):
    def __init__(self, response):
        super().__init__()
        self.response = response
        self.comments = []
        self._buffer = bytearray()

    async def read(self):
        if not (chunk := await self.response.content.readany()):
            return False
        self._buffer += chunk
        if b"\n" in chunk:
            *blocks, self._buffer = self._buffer.split(b"\n\n")
            self.comments += [block.decode() for block in blocks if block.startswith(b":")]
            self.events += [json.loads(block[6:]) for block in blocks if block[:6] == b"data: "]
        return True

    def drop(self):
        self.response.close()


class RpcStream(Stream):
    def __init__(self, call):
        super().__init__()
        self.call = call
        self.responses = []
        self.cursor = ""
        self._fragments = b""

    async def read(self):
        if (response := await self.call.read()) is grpc.aio.EOF:
            return False
        self.responses.append(response)
        if not hasattr(response, "events"):
            return True
        events = list(response.events)
        self._fragments += response.fragment.data
        if response.fragment.last:
            events, self._fragments = [events_pb2.Event.FromString(self._fragments)], b""
        self.events += map(mapping.event_to_json, events)
        if response.HasField("cursor"):
            self.cursor = response.cursor
        return True

    def drop(self):
        self.call.cancel()


class Client:
    """Calls are for the thread "t" unless they name another. `client.Rollback(...)` is an RPC."""

    def __init__(self, http, grpc_address, ca=None):
        self.url, self.grpc_address = f"{'https' if ca else 'http'}://{http}", str(grpc_address)
        self.headers = {}
        tls = ssl.create_default_context(cadata=ca.decode()) if ca else True
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=tls))
        self.channel = (
            grpc.aio.secure_channel(self.grpc_address, grpc.ssl_channel_credentials(ca), _ALONE)
            if ca
            else grpc.aio.insecure_channel(self.grpc_address, _ALONE)
        )
        self._responses = []
        self.stubs = [
            run_service_pb2_grpc.RunServiceStub(self.channel),
            history_service_pb2_grpc.HistoryServiceStub(self.channel),
            queue_service_pb2_grpc.QueueServiceStub(self.channel),
            file_service_pb2_grpc.FileServiceStub(self.channel),
            admin_service_pb2_grpc.AdminServiceStub(self.channel),
        ]

    async def close(self):
        for response in self._responses:
            response.close()
        await self.session.close()
        await self.channel.close()

    def __getattr__(self, name):
        if name not in _REQUEST_TYPES:
            raise AttributeError(name)
        method = next(getattr(stub, name) for stub in self.stubs if hasattr(stub, name))

        def call(**fields):
            if "thread_id" in _REQUEST_TYPES[name].DESCRIPTOR.fields_by_name:
                fields.setdefault("thread_id", "t")
            if isinstance(fields.get("input"), dict):
                descriptor = messages_pb2.RunAgentInput.DESCRIPTOR
                fields["input"] = mapping.to_fields(fields["input"], descriptor)
            metadata = [(key.lower(), value) for key, value in self.headers.items()]
            started = method(_REQUEST_TYPES[name](**fields), metadata=metadata)
            return RpcStream(started) if isinstance(started, grpc.aio.UnaryStreamCall) else started

        return call

    async def post(self, path, body, params=None, headers=None, verb="POST"):
        body = {"threadId": "t", "protocolVersion": "1.0"} | body
        response = await self.session.request(
            verb,
            self.url + path,
            data=_unbounded(json.dumps(body).encode()),
            params={name: str(value) for name, value in (params or {}).items()},
            headers={"Content-Type": "application/json"} | self.headers | (headers or {}),
        )
        self._responses = [response, *(each for each in self._responses if not each.closed)]
        if response.status != 200:
            raise Refused(response.status, await response.json())
        return response

    async def connect_stream(self, path, payload, codec="json"):
        """Yield the flags and bytes of each message of a Connect stream."""
        data = struct.pack(">BI", 0, len(payload)) + payload
        headers = self.headers | {"Content-Type": f"application/connect+{codec}"}
        async with self.session.post(self.url + path, data=data, headers=headers) as response:
            flags = 0
            while not flags:
                flags, size = struct.unpack(">BI", await response.content.readexactly(5))
                yield flags, await response.content.readexactly(size)

    async def start(self, *messages, if_busy="reject", **body):
        """Send messages, each a dict or else a user's text that is also its id."""
        body["messages"] = [ev.user(m) if isinstance(m, str) else m for m in messages]
        return SseStream(await self.post("/", body, {"if_busy": if_busy}))

    async def say(self, *messages, **body):
        return await (await self.start(*messages, **body)).rest()

    async def join(self, body=None, **params):
        return SseStream(await self.post("/history", body or {}, params))

    async def history(self, body=None, **params):
        return await (await self.join(body, **params)).rest()

    async def messages(self, body=None, **params):
        events = await self.history(body, **{"follow": False} | params)
        return ev.only("MESSAGES_SNAPSHOT", events)["messages"]

    async def contents(self, body=None, **params):
        return ev.contents(await self.messages(body, **params))

    async def state(self):
        events = await self.history({"state": {"held": True}}, follow=False)
        return ev.only("STATE_SNAPSHOT", events)["snapshot"]

    async def cancel(self, body=None, **params):
        return await (await self.post("/cancel", body or {}, params)).json()

    async def read(self, path=None, **fields):
        stream = self.ReadFile(path=path, **fields)
        await stream.rest()
        return b"".join(response.data for response in stream.responses)

    async def files(self, **fields):
        """The contents of each file that is listed, or None for one that is untracked."""
        listed = (await self.ListFiles(page_size=1000, **fields)).files
        return {f.path: None if f.untracked else await self.read(f.path, **fields) for f in listed}

    async def metric(self, name):
        async with self.session.get(f"{self.url}/metrics") as response:
            lines = (await response.text()).splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    async def is_ready(self):
        async with self.session.get(f"{self.url}/healthz") as response:
            return response.status == 200

    async def thread(self, **fields):
        return (await self.GetThread(**fields)).thread

    async def enqueue(self, text, **fields):
        """Queue a message whose text is also its id and its item's."""
        run_input = {"runId": text, "messages": [ev.user(text)]}
        return await self.Enqueue(input=run_input, **fields)

    async def queue(self, **fields):
        return [item.text for item in (await self.ListQueue(**fields)).items]


def _unbounded(data):
    """aiohttp warns of a large body that is plain bytes."""
    return io.BytesIO(data) if len(data) > 2**19 else data


async def shows(client, *contents):
    """Wait until an instance's history has these contents, through any outage."""

    async def is_shown():
        return ev.texts(await client.history(follow=False)) == list(contents)

    await until(is_shown)


async def fails_with(client, code):
    """Wait until the newest run has failed with this code."""

    async def has_failed():
        return (await client.ListRuns()).runs[0].error_code == code

    await until(has_failed, pause=0.05)
