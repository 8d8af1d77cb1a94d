"""An instance in the tests' own process."""

from contextlib import AsyncExitStack

from tests.support.client import Client
from threadkeep.serve import serve
from threadkeep.settings import Address, Settings

_ANY_PORT = Address("127.0.0.1", 0)


class Hosted(Client):
    """A client of an instance that it started, and can look into."""

    @classmethod
    async def launch(cls, options, ca=None):
        options = {"http": _ANY_PORT, "grpc": _ANY_PORT, "shutdown_grace": 0} | options
        stack = AsyncExitStack()
        instance = await stack.enter_async_context(serve(Settings(**options)))
        hosted = cls(instance.http, instance.grpc, ca)
        hosted.core, hosted._stack = instance.core, stack
        return hosted

    async def stop(self):
        await self._stack.aclose()

    async def close(self):
        await super().close()
        await self.stop()
