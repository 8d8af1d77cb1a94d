"""Each way to call an instance. A call gives its milliseconds, parsing included, and its responses.

WatchThread is timed up to its snapshot.
"""

import time
from base64 import b64decode, b64encode
from contextlib import aclosing
from pathlib import Path

import msgspec

from tests.support import sdks
from threadkeep.agui.events import omit
from threadkeep.api.handlers import mapping
from threadkeep.api.handlers.methods import METHODS
from threadkeep.v1.messages_pb2 import RunAgentInput

PROGRAMS = Path(__file__).with_name("programs")
SUFFIXES = {"Python": ".py", "TypeScript": ".mjs", "Go": "/main.go"}
_METHODS = {method.name: method for method in METHODS}


class Rpc:
    def __init__(self, keep):
        self.keep = keep

    async def call(self, name, **fields):
        if "input" in fields:
            fields["input"] = mapping.to_fields(fields["input"], RunAgentInput.DESCRIPTOR)
        method = _METHODS[name]
        return await self._timed(method, method.request_type(**fields))

    async def events(self, name, **fields):
        elapsed, responses = await self.call(name, **fields)
        return elapsed, [
            mapping.event_to_json(event) for each in responses for event in each.events
        ]

    async def _timed(self, method, request):
        began, responses = time.perf_counter(), []
        async with aclosing(self._responses(method, request)) as stream:
            async for response in stream:
                responses.append(response)
                if method.name == "WatchThread" and response.events:
                    break
            return (time.perf_counter() - began) * 1000, responses


class Grpc(Rpc):
    async def _responses(self, method, request):
        stub = next(stub for stub in self.keep.stubs if hasattr(stub, method.name))
        call = getattr(stub, method.name)(request)
        if not method.is_stream:
            yield await call
            return
        try:
            async for response in call:
                yield response
        finally:
            call.cancel()


class Connect(Rpc):
    async def _responses(self, method, request):
        data, parse = request.SerializeToString(), method.response_type.FromString
        if method.is_stream:
            async with aclosing(self.keep.connect_stream(method.path, data, "proto")) as stream:
                async for is_end, payload in stream:
                    if not is_end:
                        yield parse(payload)
            return
        url, headers = self.keep.url + method.path, {"Content-Type": "application/proto"}
        async with self.keep.session.post(url, data=data, headers=headers) as response:
            response.raise_for_status()
            yield parse(await response.read())


class Sdk(Rpc):
    """A program that reads `path request` and prints `milliseconds response...`, in base64."""

    def __init__(self, child):
        self._child = child

    async def _timed(self, method, request):
        data = b64encode(request.SerializeToString())
        self._child.stdin.write(b"%b %b\n" % (method.path.encode(), data))
        elapsed, *responses = (await self._child.stdout.readline()).split()
        return float(elapsed), [method.response_type.FromString(b64decode(r)) for r in responses]


class Sse:
    """The routes that stand for an RPC."""

    NAMES = ("Run", "Snapshot", "CancelRun", "ReadFile")

    def __init__(self, keep):
        self.keep = keep

    async def call(self, name, thread_id, **fields):
        url, session, body = self.keep.url, self.keep.session, {"threadId": thread_id}
        if name == "ReadFile":
            request = session.get(f"{url}/files", params=body | fields)
        else:
            path = {"Run": "/", "Snapshot": "/history", "CancelRun": "/cancel"}[name]
            data = msgspec.json.encode(body | {"protocolVersion": "1.0"} | fields.get("input", {}))
            query, headers = omit(fields, "input"), {"Content-Type": "application/json"}
            request = session.post(url + path, params=query, data=data, headers=headers)
        began = time.perf_counter()
        async with request as response:
            response.raise_for_status()
            data = await response.read()
        blocks = data.split(b"\n\n") if response.content_type == "text/event-stream" else []
        events = [msgspec.json.decode(block[6:]) for block in blocks if block.startswith(b"data")]
        return (time.perf_counter() - began) * 1000, events

    events = call


async def installed_sdks(lab):
    return {
        name: await getattr(sdks, f"install_{name.lower()}")(Path(lab.folder()))
        for name in SUFFIXES
    }


def program(name, language, keep):
    """The source of one of the programs, and the address to give it."""
    address = keep.url.removeprefix("http://") if language == "TypeScript" else keep.grpc_address
    return (PROGRAMS / f"{name}{SUFFIXES[language]}").read_text(), address


async def all_of(lab, keep, installed):
    found = {"SSE": Sse(keep), "gRPC": Grpc(keep), "Connect": Connect(keep)}
    for language, sdk in installed.items():
        child = await sdk.start(*program("call", language, keep))
        lab.stack.push_async_callback(child.wait)
        lab.stack.callback(child.stdin.close)
        found[language] = Sdk(child)
    return found
