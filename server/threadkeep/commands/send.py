"""Takes a request for a run: starts it, queues it, or finds that it was made before."""

import msgspec

from threadkeep.agents.registry import Agents
from threadkeep.auth.pace import Pace
from threadkeep.commands.admission import Again, admit
from threadkeep.commands.attaching import Attaching
from threadkeep.commands.dispatch import Dispatcher
from threadkeep.commands.queue import Queues
from threadkeep.commands.quota import Quota
from threadkeep.commands.verdicts import with_answers
from threadkeep.errors import Error, Reason
from threadkeep.runs.feed import Tap
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.request import RunRequest
from threadkeep.runs.start import Starter
from threadkeep.runs.stop import Busy, Stopper
from threadkeep.threads.items import Queued
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Sent(msgspec.Struct, frozen=True):
    """What became of a request."""

    run_id: str
    reading: Reading
    # Set if this very request started the run.
    tap: Tap | None = None
    is_stale: bool = False
    # Set if this very request was queued.
    queued: Queued | None = None


class Enqueued(msgspec.Struct, frozen=True):
    item_id: str
    # None once it has left the queue.
    queued: Queued | None
    is_sent: bool


class Sending:
    def __init__(
        self,
        threads: Threads,
        starter: Starter,
        stopper: Stopper,
        feeds: Feeds,
        queues: Queues,
        dispatcher: Dispatcher,
        agents: Agents,
        attaching: Attaching,
        pace: Pace,
        quota: Quota,
    ) -> None:
        self._threads, self._starter, self._stopper, self._feeds = threads, starter, stopper, feeds
        self._queues, self._dispatcher, self._agents = queues, dispatcher, agents
        self._attaching, self._pace, self._quota = attaching, pace, quota

    async def send(self, asked: RunRequest) -> Sent:
        """Returns once the request is stored. The run goes on whether or not it is streamed."""
        key = asked.key
        # An app with no agent only queues, for a backend to answer.
        has_agent = self._agents.find(key.app) is not None

        async def act(reading: Reading) -> Sent:
            thread, live = reading.thread, await self._feeds.peek(reading)
            request = await with_answers(reading, asked)
            plan = await admit(reading, request, live.fold if live else None)
            if isinstance(plan, Again):
                return Sent(plan.run_id, reading)
            await self._quota.check(request.caller, key)
            self._pace.check(request.caller)
            is_waiting = bool(thread.standing and thread.standing.status == "waiting")
            cannot_run = not has_agent or (is_waiting and not plan.answers)
            must_queue = cannot_run and request.if_busy == "enqueue"
            if not (must_queue and plan.can_queue):
                self._agents.get(key.app)
            if plan.can_queue and (must_queue or (thread.is_busy and request.if_busy != "reject")):
                is_urgent = request.if_busy == "interrupt"
                queued = await self._queues.add(reading, request, plan, urgent=is_urgent)
                self._pace.count(request.caller)
                return Sent(request.run_id, reading, queued=queued)
            if thread.is_busy:
                raise Busy if request.if_busy == "interrupt" else busy(reading)
            await self._attaching.keep(reading, request.attached, [plan.messages, plan.state])
            feed = (await self._starter.start(reading, request, plan)).feed
            self._pace.count(request.caller)
            return Sent(request.run_id, reading, Tap(feed, 0, request.caller.policy), plan.is_stale)

        sent = await self._stopper.stopping_first(
            key, lambda: self._threads.command(key, act, *self._starter.reads(key))
        )
        if asked.attached:  # They are stored, and the request lives as long as its run.
            asked.attached.contents.clear()
        if sent.queued and asked.if_busy == "interrupt":
            await self._dispatcher.make_way(key, sent.reading.thread, sent.run_id)
        return sent

    async def enqueue(self, request: RunRequest) -> Enqueued:
        """Send a request for a caller who does not watch its run."""
        sent = await self.send(msgspec.structs.replace(request, may_redo=False))
        if sent.tap:
            sent.tap.close()
        if sent.tap or sent.queued:
            return Enqueued(sent.run_id, sent.queued, is_sent=not sent.queued)

        async def find(reading: Reading) -> Enqueued:
            queued = await self._threads.items.read(reading, request.caller.policy, sent.run_id)
            is_sent = await reading.find_run(sent.run_id) is not None
            return Enqueued(sent.run_id, next(iter(queued), None), is_sent)

        return await self._threads.command(request.key, find)


def busy(reading: Reading) -> Error:
    what = "has a live run" if reading.thread.live else "is about to send a queued message"
    return Error(Reason.THREAD_BUSY, f"The thread {what}. Use if_busy to enqueue or interrupt.")
