"""One run that the sidecar holds: its agent's connection, and all that the agent has sent."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic

from threadkeep.agents.http import HttpAgent
from threadkeep.agents.retries import Attempts
from threadkeep.agents.sidecar_protocol import SILENCE_SECONDS, refusal
from threadkeep.agents.tether import Order
from threadkeep.errors import Error
from threadkeep.sidecar.tape import Tape

logger = logging.getLogger(__name__)


class Run:
    def __init__(self, ticket: str) -> None:
        self.ticket = ticket
        self.events = Tape()
        self.is_stopped = False
        # Once another instance has the run, its first owner has no say.
        self.has_moved = False
        # Breaks off the response to the first owner, while that is under way.
        self.cut_relay: Callable[[], None] | None = None
        self.is_stored = False
        self._heard_at = monotonic()
        self._needs_no_wait = asyncio.Event()
        self._calling: asyncio.Task[None] | None = None

    def call(
        self, agent: HttpAgent, body: Tape, headers: Mapping[str, str], patience: float
    ) -> None:
        self._calling = asyncio.create_task(self._listen(agent, body, headers, patience))
        self._calling.add_done_callback(lambda _: body.close())

    def obey(self, order: Order) -> None:
        """An order from the first owner."""
        self._heard_at = monotonic()
        if order == "forget":
            self.is_stored = True
            self._needs_no_wait.set()
        elif order != "ping" and not self.has_moved:
            self.halt(is_stop=order == "stop")

    def halt(self, *, is_stop: bool = False) -> None:
        """Hang up on the agent."""
        if not self.events.is_complete:
            self.is_stopped = is_stop
            self.events.complete()
        if self._calling:
            self._calling.cancel()

    def relay_dropped(self) -> None:
        """After a halt that is expected, and the owner is about to store the ending."""
        if not (self._calling and self._calling.cancelling()):
            self.disown()

    def disown(self) -> None:
        self._needs_no_wait.set()

    async def await_loss_of_owner(self) -> None:
        """Or the owner's word that the run is stored."""
        while (left := self._heard_at + SILENCE_SECONDS - monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._needs_no_wait.wait(), left)
                return

    def close(self) -> None:
        self.halt()
        if self.cut_relay:
            self.cut_relay()
        self.events.close()

    async def _listen(
        self, agent: HttpAgent, body: Tape, headers: Mapping[str, str], patience: float
    ) -> None:
        async def attempt() -> None:
            async with agent.answer(body, headers) as response:
                async for chunk in response.content.iter_any():
                    self._keep(chunk)

        try:
            await Attempts(patience).make(attempt)
        except Error as error:
            if not self.events.size:  # Otherwise the owner sees that the stream broke off.
                self._keep(refusal(error))
        finally:
            self.events.complete()

    def _keep(self, data: bytes) -> None:
        try:
            if not self.events.is_complete:
                self.events.append(data)
        except OSError as error:
            logger.error("cannot keep a run's events, and hung up: %s", error.strerror)
            self.halt()
