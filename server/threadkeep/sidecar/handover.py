"""Finds a new owner for a run, and relays the run to it through `RecordRun`."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from time import monotonic
from typing import Any

import grpc

from threadkeep.agents.sidecar_protocol import SILENCE_SECONDS
from threadkeep.agents.tether import TICKET
from threadkeep.settings import Address
from threadkeep.sidecar.instances import Instances
from threadkeep.sidecar.run import Run
from threadkeep.v1.run_service_pb2 import RecordEnd, RecordRunRequest

logger = logging.getLogger(__name__)

_FIRST_ANSWER_SECONDS = 2
_PAUSE_SECONDS = 0.1, 0.3
# The events outlast the agent's connection, as an instance that starts later still wants them.
_KEPT_TIMES = 10
# While more runs than this await an owner, the others send in batches, which costs far less.
_RUSH, _RUSH_SECONDS = 10, 0.4


class Handover:
    def __init__(self, run: Run, instances: Instances, timeout: float) -> None:
        self._run, self._instances, self._timeout = run, instances, timeout
        self._answered_at = monotonic()
        self._problem = ""

    async def see_out(self, is_leaving: Callable[[], bool]) -> None:
        """Return once the run's ending is stored, or it is no use waiting for an instance."""
        run = self._run
        while not run.is_stored:
            for address in self._instances.in_order():
                if await self._offer(address):
                    return
            alone = monotonic() - self._answered_at
            if alone > self._timeout and not run.events.is_complete:
                logger.error("hung up on the agent, as no instance took its run: %s", self._problem)
                run.halt()
            if alone > self._timeout * (1 if is_leaving() else _KEPT_TIMES):
                logger.error("dropped a run's events, as no instance took them: %s", self._problem)
                return
            await asyncio.sleep(random.uniform(*_PAUSE_SECONDS))

    async def _offer(self, address: Address) -> bool:
        """Whether the run is over."""
        try:
            async with self._instances.stub(address) as stub:
                metadata = ((TICKET.lower(), self._run.ticket),)
                call = stub.RecordRun(self._requests(), metadata=metadata)
                try:
                    return await self._hear(call)
                finally:
                    call.cancel()
        except grpc.aio.AioRpcError as error:
            self._problem = f"{address}: {error.details()}"
        except TimeoutError:
            self._problem = f"{address}: no answer"
        return False

    async def _hear(self, call: Any) -> bool:
        patience = _FIRST_ANSWER_SECONDS
        with ExitStack() as offer:
            offer.enter_context(self._instances.offering())
            while response := await asyncio.wait_for(call.read(), patience):
                # An instance with no database answers too, and the run waits for as long as that.
                self._answered_at, patience = monotonic(), SILENCE_SECONDS
                if response.resumed:
                    self._run.has_moved = True
                    offer.close()
                if response.stop:
                    self._run.halt(is_stop=True)
                if response.HasField("ended"):
                    return True
        return False

    async def _requests(self) -> AsyncIterator[RecordRunRequest]:
        run, events = self._run, self._run.events
        # Its last owner can have had no more than this.
        known = events.size
        async for chunk in events.chunks(0, known):
            yield RecordRunRequest(sse=chunk)
        if not (events.is_complete and events.size == known):
            yield RecordRunRequest(caught_up=True)
        async for chunk in events.chunks(known):
            yield RecordRunRequest(sse=chunk)
            if self._instances.offers > _RUSH:
                await asyncio.sleep(_RUSH_SECONDS)
        yield RecordRunRequest(end=RecordEnd(stopped=run.is_stopped))
