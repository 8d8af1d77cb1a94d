"""Takes a `RecordRun` call: starts its run or hands it over, and tells the caller how that goes."""

import asyncio

from threadkeep.agents.registry import Agents
from threadkeep.auth.policy import Policy
from threadkeep.auth.tickets import Ticket, Tickets
from threadkeep.commands.admission import Again, admit
from threadkeep.commands.attaching import Attaching
from threadkeep.commands.dispatch import Dispatcher, damaged_item
from threadkeep.commands.queue import find_item
from threadkeep.commands.send import busy
from threadkeep.errors import Error, Reason, shutting_down
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.handover import Handovers
from threadkeep.runs.inflow import Ended, Inflow
from threadkeep.runs.live import LiveRun
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import RunRequest
from threadkeep.runs.start import Recorder, Starter
from threadkeep.runs.stop import Busy, Stopper
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads

_TRUSTED = Policy.of("backend", ())


class Recording:
    """`start`, `start_item` and `resume` each return once the inflow has been given `Ended`."""

    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        starter: Starter,
        stopper: Stopper,
        handovers: Handovers,
        feeds: Feeds,
        dispatcher: Dispatcher,
        agents: Agents,
        attaching: Attaching,
        tickets: Tickets,
    ) -> None:
        self._threads, self._registry, self._starter = threads, registry, starter
        self._stopper, self._handovers, self._feeds = stopper, handovers, feeds
        self._dispatcher, self._agents = dispatcher, agents
        self._attaching, self._tickets = attaching, tickets

    def check_ticket(self, text: str) -> Ticket:
        """Also refuses if the run had better go to another instance."""
        ticket = self._tickets.check(text)
        self._check_room(ticket.key)
        return ticket

    async def start(self, request: RunRequest, recorder_id: str, inflow: Inflow) -> None:
        key, recorder = request.key, Recorder(inflow, receipt("record", recorder_id))
        self._check_room(key)

        async def act(reading: Reading) -> LiveRun:
            if again := await self._again(reading, recorder):
                return again
            live = await self._feeds.peek(reading)
            plan = await admit(reading, request, live.fold if live else None)
            if isinstance(plan, Again):
                message = f"The request was made before, and is the run {plan.run_id!r}."
                raise Error(Reason.RUN_ID_REUSED, message, run_id=plan.run_id)
            if reading.thread.is_busy:
                raise Busy if request.if_busy == "interrupt" else busy(reading)
            await self._attaching.keep(reading, request.attached, [plan.messages, plan.state])
            return await self._starter.start(reading, request, plan, recorder=recorder)

        live = await self._stopper.stopping_first(
            key, lambda: self._threads.command(key, act, *self._starter.reads(key))
        )
        if request.attached:
            request.attached.contents.clear()
        await self._report(live, inflow)

    async def start_item(
        self, key: ThreadKey, item_id: str, recorder_id: str, inflow: Inflow
    ) -> None:
        recorder = Recorder(inflow, receipt("record", recorder_id))
        self._check_room(key)

        async def act(reading: Reading) -> LiveRun:
            if again := await self._again(reading, recorder):
                return again
            item = await find_item(reading, item_id)
            if reading.thread.live:
                raise busy(reading)
            if (stored := await reading.request(item)) is None:
                raise damaged_item(item)
            return await self._dispatcher.start(reading, item, stored, {}, recorder)

        await self._report(await self._threads.command(key, act), inflow)

    async def resume(self, ticket: Ticket, inflow: Inflow) -> None:
        if live := await self._handovers.hand_over(ticket, inflow):
            inflow.notices.put_nowait("resumed")
            await self._report(live, inflow)
            return
        reading = await self._threads.read(ticket.key)
        is_kept = reading.thread.epoch == ticket.epoch
        standing = await reading.standing(ticket.number) if is_kept else None
        inflow.notices.put_nowait(Ended(standing.status if standing else None))

    def _check_room(self, key: ThreadKey) -> None:
        self._agents.find(key.app)
        if self._registry.is_draining:
            raise shutting_down()
        self._registry.check_room(key, _TRUSTED)

    async def _again(self, reading: Reading, recorder: Recorder) -> LiveRun | None:
        resumable = reading.thread.resumable
        if not (resumable and recorder.receipt and resumable.recorder == recorder.receipt):
            return None
        recorder.inflow.may_go_on.set()
        return await self._handovers.start_again(reading, recorder.inflow)

    async def _report(self, live: LiveRun, inflow: Inflow) -> None:
        ending = await asyncio.shield(live.listener.ending)
        is_cut_short = live.was_stopped or ending["type"] == "RUN_ERROR"
        if is_cut_short and not (inflow.has_ended or live.was_let_go):
            inflow.notices.put_nowait("stop")
        await live.over.wait()
        if live.status is None:
            raise Error(Reason.SHUTTING_DOWN, "This instance no longer has the run. Resume it.")
        inflow.notices.put_nowait(Ended(live.status, live.run.fold.ending))
