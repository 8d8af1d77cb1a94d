"""The agents that runs call: over HTTP, or in this process."""

from collections.abc import AsyncGenerator, Mapping
from typing import Protocol


class Agent(Protocol):
    def run(self, run_input: bytes, headers: Mapping[str, str]) -> AsyncGenerator[list[bytes]]:
        """Yield the JSON of the events that are ready, or an empty list as a sign of life.

        Raises `Error` if the agent cannot be heard. Closing the generator halts the agent.
        """

    async def close(self) -> None: ...
