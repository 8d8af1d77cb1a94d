"""`threadkeep sidecar` as a real process, and a viewer who resumes on any instance."""

import asyncio
import re
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from itertools import cycle
from pathlib import Path

import grpc

from tests.support.client import Stream, reason_of


class Sidecar:
    def __init__(self, child, url, log):
        self.child, self.url, self._log = child, url, log
        self.port = int(url.rpartition(":")[2].strip("/"))

    @property
    def log(self):
        return Path(self._log.name).read_text()

    async def kill(self):
        with suppress(ProcessLookupError):
            self.child.kill()
        await self.child.wait()


@asynccontextmanager
async def sidecar_for(agent_url, servers, *flags, port=0):
    flags = ["--agent", agent_url, "--listen", f"127.0.0.1:{port}", *flags]
    flags += [word for server in servers for word in ("--server", server)]
    with tempfile.NamedTemporaryFile(prefix="threadkeep-sidecar-") as log:
        command = [sys.executable, "-m", "threadkeep", "sidecar", *map(str, flags)]
        child = await asyncio.create_subprocess_exec(*command, stdout=-1, stderr=log)
        ready = re.search(r"http://\S+", (await child.stdout.readline()).decode())
        sidecar = Sidecar(child, ready[0] if ready else ":0", log)
        try:
            assert ready, sidecar.log
            yield sidecar
        finally:
            await sidecar.kill()


class Resuming(Stream):
    """Makes a call on the first instance, and again with its cursor on the next if that fails."""

    def __init__(self, instances, method="Run", **fields):
        super().__init__()
        self.restarts = 0
        self._instances, self._method, self._fields = instances, method, fields
        self._turns, self._cursor = cycle(range(len(instances))), ""
        self._open()

    def _open(self):
        instance = self._instances[next(self._turns)]
        self._stream = getattr(instance, self._method)(cursor=self._cursor, **self._fields)

    async def read(self):
        while True:
            try:
                if not await self._stream.read():
                    return False
                break
            except grpc.RpcError as error:
                # As the SDKs do. A connection that is cut may have any of these codes.
                is_cut = reason_of(error) in ("UNKNOWN", "INTERNAL", "CANCELLED")
                if not (is_cut or error.code() is grpc.StatusCode.UNAVAILABLE):
                    raise
                await asyncio.sleep(0.02)
                self._open()
        stream = self._stream
        if stream.responses[-1].fresh and self.events:
            self.restarts += 1
            self.events.clear()
        self.events += stream.events
        stream.events.clear()
        if stream.responses[-1].HasField("cursor"):
            self._cursor = stream.cursor
        return True
