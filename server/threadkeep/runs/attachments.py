"""Stands between a run and its agent, which knows nothing of references.

The agent's input gets its attachments back, and its events lose theirs before anything measures
them. An agent that restates a thread repeats every attachment in one event, so copies of those
that the thread holds are cut out of an event while it is still arriving.
"""

import asyncio
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from threadkeep import limits
from threadkeep.agents import Hear, Pause, Source, Unfinished
from threadkeep.agents.retries import NotBegun
from threadkeep.agents.tether import Tether
from threadkeep.agui import codec
from threadkeep.agui.attachments import (
    LEAST_BASE64,
    Detacher,
    Reference,
    has_references,
)
from threadkeep.agui.events import Violation
from threadkeep.agui.long_strings import has_long_string, next_long_string
from threadkeep.errors import Error
from threadkeep.store.attachments import Attachments
from threadkeep.store.database import Unavailable


async def run_agent(
    agent: Source,
    held: Attachments,
    run_input: bytes,
    headers: Mapping[str, str],
    hear: Hear,
    tether: Tether | None = None,
    *,
    may_store: bool = True,
) -> None:
    detaching = _Detaching(held, hear, may_store=may_store)
    if not has_references(run_input):
        return await agent.run(run_input, headers, detaching.hear, tether)
    try:
        body = await held.inlined(run_input)
    except Unavailable as outage:
        raise _not_begun(outage) from None
    if body.size > limits.INPUT_BYTES:
        raise limits.exceeded("The agent's input, with its attachments,", limits.INPUT_BYTES)
    detaching.names |= body.names
    try:
        return await agent.run(body, headers, detaching.hear, tether)
    except Error as error:
        if isinstance(body.failure, Unavailable):  # The agent got only a part of its request.
            raise _not_begun(body.failure) from None
        raise body.failure or error from None


def _not_begun(outage: Unavailable) -> NotBegun:
    return NotBegun(outage.reason, outage.message, "cannot read the attachments for the agent")


class _Detaching:
    def __init__(self, held: Attachments, hear: Hear, *, may_store: bool) -> None:
        self._held, self._hear, self._may_store = held, hear, may_store
        # The hashes that the thread is known to hold.
        self.names: set[str] = set()
        # What each long string has proved to be a copy of, by the hash of the string.
        self._copies: dict[bytes, Reference] = {}
        # The event that is arriving, and how far it has been searched.
        self._event, self._searched = bytearray(), 0

    def hear(self, payloads: list[bytes]) -> Pause | None:
        for payload in payloads:
            if len(payload) > LEAST_BASE64 or self._event or type(payload) is Unfinished:
                return partial(self._hear_slowly, payloads)
        return self._hear(payloads)

    async def _hear_slowly(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            ready = [payload]
            if type(payload) is Unfinished:
                await self._add(payload)
                ready = []
            elif len(payload) > LEAST_BASE64 or self._event:
                await self._add(payload)
                ready = [await self._finish()]
            if pause := self._hear(ready):
                await pause()

    async def _add(self, part: bytes) -> None:
        event = self._event
        event += part
        while True:
            begin, end = next_long_string(event, self._searched)
            if end is None:
                break
            self._searched = end
            if reference := await self._original_of(bytes(event[begin:end])):
                event[begin:end] = name = codec.encode(str(reference))
                self._searched = begin + len(name)
        self._searched = begin
        if len(event) > limits.REQUEST_BYTES:
            raise limits.exceeded("An event from the agent", limits.MESSAGE_BYTES)

    async def _original_of(self, string: bytes) -> Reference | None:
        """The thread's attachment that an encoded string is an exact copy of."""
        digest = await asyncio.to_thread(lambda: hashlib.sha256(string).digest())
        if digest not in self._copies:
            reference = await asyncio.to_thread(_reference_to, string, self._held.life)
            if reference and reference.hash not in self.names:
                with suppress(Unavailable):
                    self.names.update(await self._held.sizes([reference.hash]))
            if reference and reference.hash in self.names:
                self._copies[digest] = reference
        return self._copies.get(digest)

    async def _finish(self) -> bytes:
        payload, self._event, self._searched = bytes(self._event), bytearray(), 0
        if not (has_references(payload) or has_long_string(payload)):
            return payload
        detacher = Detacher(self._held.life, takes=self._may_store, copies_of=())
        detached = await asyncio.to_thread(_detached, payload, detacher)
        try:
            await self._held.keep(detacher.contents)
        except Unavailable:  # Tokens do not wait out an outage. These stay inline.
            return payload
        self.names.update(detacher.contents)
        return detached


def _reference_to(string: bytes, life: int) -> Reference | None:
    try:
        return Detacher(life, is_exact=True).take(codec.parse(string))
    except Violation:
        return None


def _detached(payload: bytes, detacher: Detacher) -> bytes:
    try:
        event = codec.parse(payload)
    except Violation:
        return payload  # The listener says what is wrong with it.
    detached = detacher.detach_event(event)
    return payload if detached is event else codec.encode(detached)
