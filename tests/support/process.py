"""`threadkeep serve` as a real process."""

import asyncio
import re
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.client import Client


class Process(Client):
    """A client of an instance that it started, and can signal."""

    @classmethod
    async def launch(cls, *flags, command=(sys.executable, "-m", "threadkeep"), **options):
        ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
        log = tempfile.NamedTemporaryFile(prefix="threadkeep-log-")  # noqa: SIM115
        child = await asyncio.create_subprocess_exec(
            *command, "serve", *ports, *map(str, flags), stdout=-1, stderr=log, **options
        )
        try:
            line = (await child.stdout.readline()).decode()
        except asyncio.CancelledError:
            child.kill()
            log.close()
            raise
        if not (ready := re.search(r"https?://([^/]+)/.* gRPC at (\S+)", line)):
            await child.wait()
            with log:
                log.seek(0)
                raise RuntimeError(log.read().decode())
        process = cls(*ready.groups())
        process.child, process._log = child, log
        return process

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def signal(self, number):
        self.child.send_signal(number)

    async def kill(self):
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        await self.child.wait()

    async def terminate(self):
        self.signal(signal.SIGTERM)
        return await self.child.wait()

    async def close(self):
        await self.kill()
        await super().close()
        self._log.close()
