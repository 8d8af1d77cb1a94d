"""The agents that runs call: over HTTP, or in this process."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Protocol

from threadkeep.agents.tether import Tether

# Something to call and await before any more is handed on.
Pause = Callable[[], Awaitable[None]]
# Takes the JSON of the events that are ready, or an empty list as a sign of life.
Hear = Callable[[list[bytes]], Pause | None]


class Unfinished(bytes):
    """Stands among those for the start of a long event. The next one goes on with it."""


class Streamed(Protocol):
    """A run input that is read as it is sent, since it has attachments."""

    size: int

    def chunks(self) -> AsyncGenerator[bytes]: ...

    async def whole(self) -> bytes: ...


RunInput = bytes | Streamed


class Source(Protocol):
    """Where a run's events come from."""

    async def run(
        self, run_input: RunInput, headers: Mapping[str, str], hear: Hear, tether: Tether | None
    ) -> None:
        """Raises `Error` if the agent cannot be heard, `Detached`, or what `hear` raised.

        Cancelling it halts the agent, unless the tether has been cut.
        """


class Agent(Source, Protocol):
    # As of its latest answer, or None before the first.
    is_sidecar: bool | None

    async def ask_if_sidecar(self) -> bool: ...

    async def close(self) -> None: ...
