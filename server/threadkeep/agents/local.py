"""An agent in this process: an async generator function from a run input to its events."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from threadkeep.agents import Hear, RunInput
from threadkeep.agents.tether import Tether
from threadkeep.agui import codec
from threadkeep.errors import Error, Reason

logger = logging.getLogger(__name__)

AgentFunction = Callable[[dict[str, Any]], AsyncGenerator[dict[str, Any] | BaseModel]]


class LocalAgent:
    is_sidecar: bool | None = False

    def __init__(self, function: AgentFunction) -> None:
        self._function = function

    async def ask_if_sidecar(self) -> bool:
        return False

    async def run(
        self, run_input: RunInput, headers: Mapping[str, str], hear: Hear, tether: Tether | None
    ) -> None:
        whole = run_input if isinstance(run_input, bytes) else await run_input.whole()
        async with aclosing(self._events(whole)) as events:
            async for event in events:
                if pause := hear([event]):
                    await pause()
                await asyncio.sleep(0)  # An agent that never waits must not hold the loop.

    async def _events(self, run_input: bytes) -> AsyncGenerator[bytes]:
        # Events pass through JSON, like a remote agent's, so the agent may reuse its objects.
        try:
            async with aclosing(self._function(codec.decode(run_input))) as events:
                async for event in events:
                    yield json.dumps(event, default=to_jsonable_python).encode()
        except (Exception, SystemExit) as error:
            logger.exception("the agent raised an exception")
            message = f"The agent raised {type(error).__name__}. The server's log has the details."
            raise Error(Reason.AGENT_CRASHED, message) from None

    async def close(self) -> None:
        pass
