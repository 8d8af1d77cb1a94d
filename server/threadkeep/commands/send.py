"""Takes a request for a run: starts it, queues it or finds it, and streams it to its caller."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from threadkeep.agents.registry import Agents
from threadkeep.commands.admission import Again, admit
from threadkeep.commands.queue import Queued, Queues
from threadkeep.errors import Error, Reason
from threadkeep.runs.feed import Tap
from threadkeep.runs.registry import Busy, Runs
from threadkeep.runs.request import RunRequest
from threadkeep.store.records import Thread, ThreadKey
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.views.cursor import Cursor
from threadkeep.views.history import History
from threadkeep.views.viewer import Frame, View, Viewer


class Sent(msgspec.Struct, frozen=True):
    """What became of a request."""

    run_id: str
    # Set if this very request started the run.
    started: tuple[Reading, Tap] | None = None
    is_stale: bool = False
    # Set if this very request was queued.
    queued: tuple[Thread, Queued] | None = None


class Sending:
    def __init__(
        self, threads: Threads, runs: Runs, queues: Queues, history: History, agents: Agents
    ) -> None:
        self._threads, self._runs, self._queues = threads, runs, queues
        self._history, self._agents = history, agents

    async def send(self, request: RunRequest) -> Sent:
        """Returns once the request is stored. The run goes on whether or not it is streamed."""
        key, runs = request.key, self._runs
        self._agents.get(key.app)

        async def act(reading: Reading) -> Sent:
            thread, live = reading.thread, await runs.peek(reading)
            plan = await admit(reading, request, live.fold if live else None)
            if isinstance(plan, Again):
                return Sent(plan.run_id)
            is_waiting = bool(thread.standing and thread.standing.status == "waiting")
            must_queue = is_waiting and not plan.answers and request.if_busy == "enqueue"
            if plan.can_queue and (must_queue or (thread.is_busy and request.if_busy != "reject")):
                is_urgent = request.if_busy == "interrupt"
                queued = await self._queues.add(reading, request, plan, urgent=is_urgent)
                return Sent(request.run_id, queued=(reading.thread, queued))
            if thread.is_busy:
                raise Busy if request.if_busy == "interrupt" else _busy(reading)
            runs.check_room(request.caller, key)
            return Sent(
                request.run_id, (reading, await runs.start(reading, request, plan)), plan.is_stale
            )

        sent = await runs.stopping_first(
            key, lambda: self._threads.command(key, act, *runs.start_reads(key))
        )
        if sent.queued and request.if_busy == "interrupt":
            await self._queues.make_way(key, sent.queued[0], sent.run_id)
        return sent

    def stream(
        self, key: ThreadKey, sent: Sent, view: View, cursor: Cursor | None = None
    ) -> AsyncGenerator[Frame]:
        if sent.started:
            return Viewer(view).from_start(*sent.started, is_stale=sent.is_stale)
        return self._once_sent(key, sent.run_id, Viewer(view), cursor)

    async def _once_sent(
        self, key: ThreadKey, run_id: str, viewer: Viewer, cursor: Cursor | None
    ) -> AsyncGenerator[Frame]:
        with self._threads.signal(key) as signal:
            reading = await self._threads.reread(key, signal)
            if reading.thread.queue.find(run_id):
                yield Frame([], item_id=run_id)
            while (number := await _number_once_sent(reading, run_id)) is None:
                await signal.changed.wait()
                reading = await self._threads.reread(key, signal)
        async with aclosing(self._history.replay(reading, number, viewer, cursor)) as frames:
            async for frame in frames:
                yield frame


async def _number_once_sent(reading: Reading, item_id: str) -> int | None:
    thread = reading.thread
    if thread.queue.find(item_id):
        if thread.is_busy:
            return None
        message = f"The queue is held, and the item {item_id!r} stays in it."
        raise Error(Reason.ITEM_HELD, message, item_id=item_id)
    if number := await reading.find_run(item_id):
        return number
    message = f"The item {item_id!r} was removed from the queue."
    raise Error(Reason.ITEM_REMOVED, message, item_id=item_id)


def _busy(reading: Reading) -> Error:
    what = "has a live run" if reading.thread.live else "is about to send a queued message"
    return Error(Reason.THREAD_BUSY, f"The thread {what}. Use if_busy to enqueue or interrupt.")
