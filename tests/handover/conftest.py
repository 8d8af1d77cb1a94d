import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.support import events as ev
from tests.support.programs import free_port
from tests.support.proxy import database_proxy
from tests.support.sidecar import Resuming, sidecar_for

# Nothing is stored unless a test has it so, which leaves the most for a handover to get right.
UNFLUSHED = ("--flush-interval", "1h", "--flush-events", "1000")


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture
async def link(database_url):
    async with database_proxy(database_url) as proxy:
        yield proxy


class Site:
    """A sidecar before the agent, and instances that come back at the same gRPC ports."""

    def __init__(self, spawn, agent, stack, folder):
        self.folder = folder
        self._spawn, self.agent, self._stack = spawn, agent, stack
        self.instances, self.sidecar = [], None

    async def open(self, count, *flags, first=(), sidecar=(), agent_url=None):
        """`first` are flags for the first instance alone."""
        self.servers = [f"127.0.0.1:{free_port()}" for _ in range(count)]
        self._flags, self._agent_url = flags, agent_url or self.agent.url
        await self.start_sidecar(*sidecar)
        self.instances += [None] * count
        return await asyncio.gather(self.start(0, *first), *map(self.start, range(1, count)))

    async def start_sidecar(self, *flags):
        port = self.sidecar.port if self.sidecar else free_port()
        launch = sidecar_for(self._agent_url, self.servers, *flags, port=port)
        self.sidecar = await self._stack.enter_async_context(launch)

    async def start(self, n, *flags):
        own = ["--agent", self.sidecar.url, "--grpc", self.servers[n], *self._flags, *flags]
        self.instances[n] = await self._spawn(*own, machine=str(n))
        return self.instances[n]

    def send(self, text="U1", **fields):
        return Resuming(
            self.instances, input={"runId": text, "messages": [ev.user(text)]}, **fields
        )

    async def mid_text(self, text="U1", **fields):
        """Start a run on the first instance. Gives a viewer who resumes, and the agent's call."""
        self.agent.by_hand()
        viewer, call = self.send(text, **fields), await self.agent.next_call()
        await call.send(ev.STARTED, ev.start(f"a-{text}"), ev.delta(f"a-{text}", "one "))
        return await viewer.until_said("one"), call


@pytest.fixture
async def site(spawn, agent, tmp_path):
    async with AsyncExitStack() as stack:
        yield (opened := Site(spawn, agent, stack, tmp_path))
        for each in [*opened.instances, opened.sidecar]:
            assert "Traceback" not in each.log
