"""What ties a run to whoever holds its events: a sidecar, or a backend that records it."""

from collections.abc import Callable
from typing import Literal, Protocol

TICKET, PATIENCE = "Threadkeep-Ticket", "Threadkeep-Retry"

# What an owner says of a run: that it still has it, that the agent is to be halted for a stop or
# for a failure, or that the ending is stored.
Order = Literal["ping", "stop", "abort", "forget"]


class Detached(Exception):
    """The connection to a run's source is gone, but the source may come back to any instance."""


class Holder(Protocol):
    async def order(self, tether: Tether, order: Order) -> None: ...

    def release(self, tether: Tether, *, is_stored: bool) -> None: ...


def name_of(ticket: str) -> str:
    """A ticket's signature is enough to tell its run from others."""
    return ticket.rpartition(".")[2]


class Tether:
    def __init__(self, ticket: str, patience: float, *, is_expected: bool) -> None:
        """`patience` is how long a sidecar is to keep trying its agent."""
        self.ticket = ticket
        self.headers = {TICKET: ticket, PATIENCE: f"{patience:g}"}
        # Whether the source was known beforehand to hold events, and whether it has proved not to.
        self._is_expected, self.is_plain = is_expected, False
        # The sidecar that has the run, and how often in a row it has denied that.
        self.holder: Holder | None = None
        self.denials = 0
        # Whether the sidecar has sent this instance the run's events.
        self.is_held = False
        self.on_held: Callable[[], object] | None = None
        # What the sidecar is told when we hang up.
        self.parting: Order | None = "abort"

    @property
    def can_resume(self) -> bool:
        return self.is_held or (self._is_expected and not self.is_plain)

    def attach(self) -> None:
        self.is_held = True
        if self.on_held:
            self.on_held()

    async def part(self) -> None:
        if self.holder and self.parting:
            await self.holder.order(self, self.parting)

    def release(self, *, is_stored: bool) -> None:
        self.on_held = None
        if self.holder:
            self.holder.release(self, is_stored=is_stored)
