"""Makes this instance the owner of a run that is already live.

A run is *handed over* when its source calls with the ticket and sends its events again. One whose
owner is gone before that is *adopted*: it is held with its stored events until the source calls.
"""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

from threadkeep.agents import Hear
from threadkeep.agents.registry import Agents
from threadkeep.auth.tickets import Ticket
from threadkeep.errors import Error, Reason, invalid, too_slow
from threadkeep.files.access import Access
from threadkeep.files.tracking import Tracker
from threadkeep.metrics import Metrics
from threadkeep.model import transitions
from threadkeep.model.run import Run
from threadkeep.model.thread import Thread
from threadkeep.runs import retracing
from threadkeep.runs.calling import Calling
from threadkeep.runs.ending import Wait
from threadkeep.runs.inflow import Inflow
from threadkeep.runs.live import LiveRun
from threadkeep.runs.opening import Opened, reopen_run
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.runs.succession import Succession
from threadkeep.settings import Settings
from threadkeep.store.records import Change
from threadkeep.store.writer import Writer
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.tracing import Tracer

# Behind a load balancer, the sidecar that has a run may be another than we would reach. It has
# this long to call before the run is taken for one that was never sent.
_RESEND_SECONDS = 3
# For sending the events again, as a multiple of `--client-timeout`.
_PATIENCE = 4


class Handovers:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        writer: Writer,
        agents: Agents,
        access: Access,
        calling: Calling,
        succession: Succession,
        remote_runs: RemoteRuns,
        tracer: Tracer,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._threads, self._registry, self._writer = threads, registry, writer
        self._agents, self._access, self._calling = agents, access, calling
        self._succession, self._settings, self._metrics = succession, settings, metrics
        self._remote_runs, self._tracer = remote_runs, tracer

    async def hand_over(self, ticket: Ticket, inflow: Inflow) -> LiveRun | None:
        """Rebuild the run from its source, and only then take it. None if it is over."""
        reading = await self._threads.read(ticket.key, ("piece", "ids"))
        if not _is_open(ticket, reading.thread):
            return None
        stored = await _stored_run(reading)
        if not stored.fold.opening:
            return None
        live = await self._rebuild(reading, await reopen_run(reading, stored, self._settings))
        if _is_recorded(reading.thread):
            inflow.frame_as(ticket.key.thread_id, live.run.id)
        listening = live.listen(partial(self._calling.listen, live, inflow, b"", {}))
        known, handovers = [(reading, stored)], reading.thread.handovers

        async def attempt() -> bool:
            if not known:
                reading = await self._threads.read(ticket.key)
                if not _is_open(ticket, reading.thread):
                    return False
                known.append((reading, await _stored_run(reading)))
            await self._take(live, listening, inflow, *known.pop(), handovers)
            return True

        async def take() -> bool:
            try:
                await self._catch_up(inflow, listening)
                return await self._threads.retrying(ticket.key, attempt)
            finally:
                if not live.is_running:
                    live.discard(listening)

        return live if await self._threads.tasks.shield(take(), "handover") else None

    async def start_again(self, reading: Reading, inflow: Inflow) -> LiveRun:
        """Within a command: for a backend that never heard that its run had started."""
        stored = await _stored_run(reading)
        unsent = await self._succession.request(reading, stored.id)
        opened = await reopen_run(reading, stored, self._settings, unsent.rest if unsent else {})
        if opened.run.log.end < stored.log.end:
            raise Error(Reason.RUN_ID_REUSED, "The run has events. Go on with it by its ticket.")
        live = await self._rebuild(reading, opened, is_sent=False)
        change = Change(reading.key, transitions.hand_over(reading.thread))
        change.truncates = stored.number, stored.stored_end
        await self._threads.commit(change)
        inflow.frame_as(reading.key.thread_id, live.run.id)
        send = partial(self._calling.send, live, inflow, opened, {})
        self._own(live, change.thread, live.listen(send))
        return live

    async def can_adopt(self, reading: Reading, stored: Run) -> bool:
        resumable = reading.thread.resumable
        if not resumable or stored.damage or not stored.fold.opening:
            return False
        agent = self._agents.find(reading.key.app)
        return resumable.source != "unknown" or bool(agent and await agent.ask_if_sidecar())

    async def adopt(self, reading: Reading, stored: Run) -> None:
        """Within a command. `stored` may have more than the database, from a spool."""
        unsent = await self._succession.request(reading, stored.id)
        opened = await reopen_run(reading, stored, self._settings, unsent.rest if unsent else {})
        if opened.run.log.end < stored.log.end or _is_recorded(reading.thread):
            unsent, opened.run = None, stored
        live = await self._rebuild(reading, opened, is_sent=not unsent, is_orphan=True)
        change = Change(reading.key, transitions.hand_over(reading.thread))
        retracing.extend_log(change, live.run, stored)
        await self._threads.commit(change)
        agent = self._agents.find(reading.key.app)

        async def can_send() -> bool:
            is_due = monotonic() - live.owned_at > _RESEND_SECONDS
            return bool(is_due and agent and await agent.ask_if_sidecar())

        async def connect(hear: Hear) -> None:
            if await self._calling.await_handover(live, unsent and can_send):
                assert agent
                assert unsent
                await self._calling.send(live, agent, opened, unsent.headers, hear)

        self._own(live, change.thread, live.listen(connect))

    async def _rebuild(
        self, reading: Reading, opened: Opened, *, is_sent: bool = True, is_orphan: bool = False
    ) -> LiveRun:
        thread, answered = reading.thread, None
        if opened.resumable.only_answers and not is_orphan:
            answered = Wait(thread.tip, await reading.standing(thread.tip), thread.trail)
        tracker = Tracker(self._access, reading.key)
        tracker.inherit(await self._succession.baseline(reading), has_begun=is_sent)
        tether = self._calling.tether(opened, is_expected=True)
        live = LiveRun(
            opened, self._threads, self._writer, tracker, tether, self._settings, answered
        )
        live.await_ownership(is_orphan=is_orphan)
        return live

    async def _catch_up(self, inflow: Inflow, listening: asyncio.Task[None]) -> None:
        seconds = _PATIENCE * self._settings.client_timeout
        listening.add_done_callback(lambda _: inflow.caught_up.set())
        with suppress(TimeoutError):
            await asyncio.wait_for(inflow.caught_up.wait(), seconds)
            return
        raise too_slow(f"`caught_up` did not come within the limit of {seconds:g} s.")

    async def _take(
        self,
        live: LiveRun,
        listening: asyncio.Task[None],
        inflow: Inflow,
        reading: Reading,
        stored: Run,
        handovers: int,
    ) -> None:
        """`handovers` is the thread's count from when the source began to send its events."""
        if inflow.has_broken_off:
            raise invalid("caught_up", "the call ended without it")
        change = Change(live.key, transitions.hand_over(reading.thread))
        if retracing.goes_on_from(live.run, stored):
            retracing.extend_log(change, live.run, stored)
        elif reading.thread.handovers != handovers:
            raise Error(Reason.THREAD_CHANGED, "The run has been handed over meanwhile.")
        elif listening.done() and live.run.log.end < stored.log.end:
            # The events were refused before they were all here. What is stored is worth more.
            message = (
                f"The events could not be taken again: {live.listener.ending.result()['message']}"
            )
            raise Error(Reason.INVALID_ARGUMENT, message)
        else:
            retracing.replace_log(change, live.run)
        await self._threads.commit(change)
        self._metrics.handovers.inc()
        self._own(live, change.thread, listening)
        inflow.may_go_on.set()

    def _own(self, live: LiveRun, thread: Thread, listening: asyncio.Task[None]) -> None:
        parent = {"traceparent": thread.resumable.trace} if thread.resumable else {}
        live.trace = self._tracer.run(live.key, live.run.id, parent)
        live.take_ownership(thread)
        self._registry.put(live)
        self._registry.see_out(live, listening)
        self._remote_runs.move_viewers(live.key, live.run.number)


def _is_open(ticket: Ticket, thread: Thread) -> bool:
    return (thread.epoch, thread.live) == ticket[1:] and thread.resumable is not None


def _is_recorded(thread: Thread) -> bool:
    return bool(thread.resumable and thread.resumable.source == "backend")


async def _stored_run(reading: Reading) -> Run:
    return await reading.replay(reading.thread.head, await reading.state())
