"""The agents that runs call: over HTTP, or in this process."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

# Something to call and await before any more is handed on.
Pause = Callable[[], Awaitable[None]]
# Takes the JSON of the events that are ready, or an empty list as a sign of life.
Hear = Callable[[list[bytes]], Pause | None]


class Agent(Protocol):
    async def run(self, run_input: bytes, headers: Mapping[str, str], hear: Hear) -> None:
        """Raises `Error` if the agent cannot be heard, or what `hear` raised.

        Cancelling it halts the agent.
        """

    async def close(self) -> None: ...
