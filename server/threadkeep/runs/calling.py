"""Connects a live run to the source of its events, and waits for one that has been lost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from threadkeep.agents import Hear, Source
from threadkeep.agents.tether import Detached, Tether
from threadkeep.auth.forwarding import Headers
from threadkeep.auth.tickets import Ticket, Tickets
from threadkeep.errors import Error, Reason
from threadkeep.files.access import Access
from threadkeep.model.thread import Resumable
from threadkeep.runs.attachments import run_agent
from threadkeep.runs.inflow import Stopped
from threadkeep.runs.live import LiveRun
from threadkeep.runs.opening import Opened
from threadkeep.runs.succession import Succession, mark_sent
from threadkeep.settings import Settings
from threadkeep.store.database import Unavailable, Unstorable
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads

_ROUND_SECONDS = 1
# A sidecar that says this often that it does not have a run has been restarted.
_MOST_DENIALS = 3
# A run that stores output within this time has shown by that alone that it was sent.
_QUIET_SECONDS = 1
# Whoever has been held up for this long may have been taken for dead.
_HELD_UP_SECONDS = 3


class Calling:
    def __init__(
        self,
        threads: Threads,
        access: Access,
        restores: Restores,
        succession: Succession,
        tickets: Tickets,
        settings: Settings,
    ) -> None:
        self._threads, self._access, self._restores = threads, access, restores
        self._succession, self._tickets, self._settings = succession, tickets, settings

    def tether(self, opened: Opened, *, is_expected: bool) -> Tether:
        change = opened.change
        ticket = self._tickets.issue(Ticket(change.key, change.thread.epoch, opened.run.number))
        return Tether(ticket, self._settings.agent_retry, is_expected=is_expected)

    async def send(
        self, live: LiveRun, source: Source, opened: Opened, headers: Headers, hear: Hear
    ) -> None:
        """Give the run to its source, and listen."""
        await self._restores.finish(live.key, live.thread)
        run_input = opened.encode_input(await live.tracker.begin(live.thread))
        if live.tether.can_resume:
            await self._store_baseline(live)
        confirm = partial(self._confirm, live, opened.resumable)
        live.tether.on_held = lambda: live.alongside(confirm(), "confirmation")
        del opened
        await self.listen(live, source, run_input, headers, hear)

    async def listen(
        self, live: LiveRun, source: Source, run_input: bytes, headers: Headers, hear: Hear
    ) -> None:
        held = self._access.attachments(live.key, live.thread)

        async def attempt() -> None:
            if live.is_running and monotonic() - live.owned_at > _HELD_UP_SECONDS:
                with suppress(Unavailable):  # Its next owner may have sent it to another sidecar.
                    if live.tether.can_resume and await self._has_moved(live):
                        return
            await run_agent(source, held, run_input, headers, hear, live.tether)

        try:
            await live.attempts.make(attempt)
        except Stopped:
            live.stop()
        except Detached:
            if live.is_running:
                await self.await_handover(live)

    async def await_handover(
        self, live: LiveRun, is_over: Callable[[], Awaitable[bool]] | None = None
    ) -> bool:
        """Whether `is_over` ended the wait. Raises `Error` if nobody has come for the run."""
        timeout = self._settings.reattach_timeout
        deadline = monotonic() + timeout
        with self._threads.signals.watch(live.key) as signal:
            while monotonic() < deadline and live.tether.denials < _MOST_DENIALS:
                signal.changed.clear()
                try:
                    if await self._has_moved(live):
                        return False
                except Unavailable:  # No instance could have taken it meanwhile.
                    deadline = monotonic() + timeout
                if is_over and await is_over():
                    return True
                with suppress(TimeoutError):
                    await asyncio.wait_for(signal.changed.wait(), _ROUND_SECONDS)
        message = "The connection to the agent broke off, and was not resumed."
        raise Error(Reason.AGENT_BROKE_OFF, message)

    async def _has_moved(self, live: LiveRun) -> bool:
        if has_moved := not live.is_owned_in((await self._threads.read(live.key)).thread):
            live.give_up()
        return has_moved

    async def _confirm(self, live: LiveRun, resumable: Resumable) -> None:
        """Store that a sidecar has the run."""
        known = live.thread.resumable
        if was_expected := bool(known and known.source == "sidecar"):
            await asyncio.sleep(_QUIET_SECONDS)
        if not (was_expected and live.has_stored_output):
            await self._amend(live, partial(mark_sent, resumable=resumable))
        if not was_expected:
            await self._store_baseline(live)

    async def _store_baseline(self, live: LiveRun) -> None:
        known = live.thread.resumable
        if known and not known.baseline and (baseline := await live.tracker.baseline()):
            await self._amend(live, partial(self._succession.add_baseline, baseline=baseline))

    async def _amend(self, live: LiveRun, amend: Callable[[Change], None]) -> None:
        """The run goes on without it if it cannot be stored."""

        async def decide(reading: Reading) -> Change | None:
            if not live.is_owned_in(reading.thread):
                return None
            amend(change := Change(live.key, reading.thread))
            return change

        with suppress(Unavailable, Unstorable):
            await self._threads.change(live.key, decide)
