"""An agent behind a URL that streams in another format than AG-UI's."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from threadkeep import limits
from threadkeep.agents import Hear, Pause, RunInput, Unfinished
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.tether import Tether
from threadkeep.agui import codec
from threadkeep.agui.events import Json, run_started


class Translation(Protocol):
    """One run's request and response. Making it, and each method, may raise `Error`."""

    @property
    def body(self) -> Json:
        """What to post. It is read once."""

    def take(self, data: bytes) -> Iterable[Json]:
        """The AG-UI events for one event of the response. RUN_STARTED has been sent."""

    def end(self) -> Iterable[Json]:
        """Those for the response's end. Without an ending, the run fails as broken off."""


Translate = Callable[[Json], Translation]


class TranslatedAgent:
    is_sidecar: bool | None = False

    def __init__(self, http: HttpAgent, translate: Translate, *, forwards: bool = True) -> None:
        """`forwards` is whether it gets the headers that are forwarded from callers."""
        self._http, self._translate, self._forwards = http, translate, forwards

    async def ask_if_sidecar(self) -> bool:
        return False

    async def run(
        self, run_input: RunInput, headers: Mapping[str, str], hear: Hear, tether: Tether | None
    ) -> None:
        if isinstance(run_input, bytes):
            relay, body = self._begin(run_input, hear)
        else:  # Attachments are large enough to hold the loop.
            relay, body = await asyncio.to_thread(self._begin, await run_input.whole(), hear)
        await self._http.run(body, headers if self._forwards else {}, relay.hear, None)
        await relay.end()

    async def close(self) -> None:
        await self._http.close()

    def _begin(self, run_input: bytes, hear: Hear) -> tuple[_Relay, bytes]:
        given = codec.decode(run_input)
        translation = self._translate(given)
        relay = _Relay(translation, run_started(given["threadId"], given["runId"]), hear)
        return relay, codec.encode(translation.body)


class _Relay:
    def __init__(self, translation: Translation, start: Json, hear: Hear) -> None:
        self._translation, self._hear = translation, hear
        self._events = [start]
        self._long = bytearray()

    def hear(self, payloads: list[bytes]) -> Pause | None:
        try:
            for payload in payloads:
                if self._long or type(payload) is Unfinished:
                    self._take_part(payload)
                else:
                    self._events += self._translation.take(payload)
        except Exception:
            self._hand_on()  # What came before a failure stays.
            raise
        return self._hand_on()

    async def end(self) -> None:
        self._events += self._translation.end()
        if pause := self._hand_on():
            await pause()

    def _take_part(self, part: bytes) -> None:
        self._long += part
        if len(self._long) > limits.REQUEST_BYTES:
            raise limits.exceeded("An event from the agent", limits.MESSAGE_BYTES)
        if type(part) is not Unfinished:
            whole, self._long = bytes(self._long), bytearray()
            self._events += self._translation.take(whole)

    def _hand_on(self) -> Pause | None:
        events, self._events = self._events, []
        return self._hear([codec.encode(event) for event in events])
