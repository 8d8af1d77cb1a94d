"""The official npm client, which is the judge of what a stream means."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from itertools import count

from tests.support.programs import ROOT, lacking, require

# 1.0.2, which CopilotKit pins, and the newest.
VERSIONS = ["pinned", "newest"]
DIRECTORY = ROOT / "tests/oracle"


def require_node():
    node = require("node")
    if not (DIRECTORY / "node_modules").exists():
        lacking("the AG-UI client, which `make test` installs with npm,")
    return node


class Run:
    def __init__(self):
        loop = asyncio.get_running_loop()
        self.joined, self._result = asyncio.Event(), loop.create_future()
        # Set once the client has taken a CUSTOM event named "pause".
        self.paused = asyncio.Event()

    async def result(self, *, may_fail=False):
        """The client's `messages`, `state` and `interrupts`, and the run's `ending`."""
        result = await self._result
        assert may_fail or "error" not in result, result["error"]
        return result


class StockClient:
    """One `HttpAgent`, which keeps its messages and state from run to run."""

    def __init__(self, oracle, version, thread_id, headers, records):
        self._oracle, self._name = oracle, next(oracle.numbers)
        self._fixed = {"version": version, "threadId": thread_id, "headers": headers}
        self._fixed["records"] = records

    def start(self, url, *add, state=None, **parameters):
        number = next(self._oracle.numbers)
        run = self._oracle.runs[number] = Run()
        asked = {"url": url, "add": add, "state": state, "parameters": parameters}
        self._oracle.send({"id": number, "client": self._name} | self._fixed | asked)
        return run

    async def run(self, url, *add, **parameters):
        return await self.start(url, *add, **parameters).result()

    def abort(self):
        self._oracle.send({"abort": self._name})


class Oracle:
    def __init__(self, child):
        self._child = child
        self.numbers, self.runs = count(1), {}

    def client(self, version="newest", thread_id="t", headers=None, records=False):
        """With `records`, each result also has the `events` that the application was given."""
        return StockClient(self, version, thread_id, headers or {}, records)

    def send(self, command):
        self._child.stdin.write(json.dumps(command).encode() + b"\n")

    async def listen(self):
        async for line in self._child.stdout:
            reply = json.loads(line)
            if run := self.runs.get(reply["id"]):
                run.joined.set()
                if reply.get("paused"):
                    run.paused.set()
                if "result" in reply:
                    self.runs.pop(reply["id"])._result.set_result(reply["result"])


@asynccontextmanager
async def open_oracle():
    environment = os.environ | {"SUPPRESS_TRANSFORMATION_WARNINGS": "1"}
    child = await asyncio.create_subprocess_exec(
        require_node(), DIRECTORY / "oracle.js", stdin=-1, stdout=-1, limit=2**28, env=environment
    )
    oracle = Oracle(child)
    listening = asyncio.create_task(oracle.listen())
    try:
        yield oracle
    finally:
        child.kill()
        await listening
        child.stdin.close()
        await child.wait()
