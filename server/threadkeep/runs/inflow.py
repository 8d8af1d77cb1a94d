"""One `RecordRun` call, as the source of a run's events."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from threadkeep.agents import Hear, RunInput
from threadkeep.agents.sidecar_protocol import minding_refusal
from threadkeep.agents.sse import SseReader
from threadkeep.agents.tether import Detached, Tether
from threadkeep.agui import codec
from threadkeep.agui.events import ENDINGS, Event, Json, run_finished, run_started
from threadkeep.errors import Error, Reason
from threadkeep.model.keys import derived_id
from threadkeep.model.thread import Status


class End(NamedTuple):
    error: str = ""
    is_stopped: bool = False


class Push(msgspec.Struct, frozen=True):
    """One request of the recorder's."""

    text: str = ""
    events: Sequence[Event] = ()
    sse: bytes = b""
    has_caught_up: bool = False
    end: End | None = None


class Started(NamedTuple):
    ticket: str
    input: dict[str, Json]


class Ended(NamedTuple):
    status: Status | None
    ending: Event | None = None


Notice = Started | Literal["resumed", "stop"] | Ended


class Stopped(Exception):
    """The recorder was told to stop by an owner that did not live to store that."""


class Inflow:
    def __init__(self) -> None:
        self.notices: asyncio.Queue[Notice] = asyncio.Queue()
        self.has_broken_off = self.has_ended = False
        # After a ticket, the events wait at the end of what is sent again, for the run to be ours.
        self.caught_up, self.may_go_on = asyncio.Event(), asyncio.Event()
        self._pushes: asyncio.Queue[Push | Error] = asyncio.Queue(maxsize=1)
        self._reader = SseReader()
        self._framing: _Framing | None = None

    async def push(self, push: Push | Error) -> None:
        """Waits while the run is behind. An error fails the run."""
        with suppress(asyncio.QueueShutDown):
            await self._pushes.put(push)

    def close(self) -> None:
        """No more pushes will come. Those that have come still count."""
        self._pushes.shutdown()

    def frame_as(self, thread_id: str, run_id: str) -> None:
        """Make up for what a backend may leave out."""
        self._framing = _Framing(thread_id, run_id)

    async def run(
        self, run_input: RunInput, headers: Mapping[str, str], hear: Hear, tether: Tether | None
    ) -> None:
        if run_input and tether:
            whole = run_input if isinstance(run_input, bytes) else await run_input.whole()
            self.notices.put_nowait(Started(tether.ticket, codec.decode(whole)))
        del run_input
        hear = minding_refusal(hear)
        try:
            while not (end := await self._take_one(hear)):
                pass
        finally:
            self._pushes.shutdown(immediate=True)
        self.has_ended = True
        if end.is_stopped:
            raise Stopped
        if end.error:
            raise Error(Reason.AGENT_CRASHED, end.error)

    async def _take_one(self, hear: Hear) -> End | None:
        try:
            push = await self._pushes.get()
        except asyncio.QueueShutDown:
            self.has_broken_off = True
            raise Detached from None
        if isinstance(push, Error):
            raise push
        payloads = [*map(codec.encode, push.events), *self._reader.feed(push.sse)]
        if push.end:
            payloads += self._reader.close()
        if pause := hear(self._framing.frame(push, payloads) if self._framing else payloads):
            await pause()
        if push.has_caught_up or push.end:
            self.caught_up.set()
            await self.may_go_on.wait()
        return push.end


class _Framing:
    """Depends on nothing but the pushes, so that sending them again gives the same events."""

    def __init__(self, thread_id: str, run_id: str) -> None:
        self._ids = thread_id, run_id
        self._has_begun = self._is_in_text = False
        self._texts = 0
        self._last = b""

    def frame(self, push: Push, payloads: list[bytes]) -> list[bytes]:
        if push.text:
            self._texts += not self._is_in_text
            name = derived_id(*self._ids, "text", str(self._texts))
            chunk = {"type": "TEXT_MESSAGE_CHUNK", "messageId": name, "delta": push.text}
            self._is_in_text, payloads = not payloads, [codec.encode(chunk), *payloads]
        elif payloads:
            self._is_in_text = False
        self._last = payloads[-1] if payloads else self._last
        if push.end == End() and _kind(self._last) not in ENDINGS:
            payloads.append(codec.encode(run_finished(*self._ids)))
        if payloads and not self._has_begun:
            self._has_begun = True
            if _kind(payloads[0]) != "RUN_STARTED":
                payloads.insert(0, codec.encode(run_started(*self._ids)))
        return payloads


class _Typed(msgspec.Struct):
    type: str = ""


def _kind(payload: bytes) -> str:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(payload, type=_Typed).type
    return ""
