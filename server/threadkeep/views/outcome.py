"""One run or queued item, and what has come of it."""

from typing import NamedTuple

from msgspec.structs import replace

from threadkeep.agui.events import run_finished
from threadkeep.agui.transcript import Piece
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error, Reason, unknown_run
from threadkeep.limits import MIB
from threadkeep.model.answer import Answer
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Standing
from threadkeep.runs.feeds import Feeds
from threadkeep.store.writer import Stale
from threadkeep.threads.items import Queued
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.views.item_run import number_once_sent
from threadkeep.views.listed_runs import ListedRun, describe

_TEXT_BYTES = 2 * MIB


class Outcome(NamedTuple):
    run: ListedRun
    answer: Answer


class Outcomes:
    def __init__(self, threads: Threads, feeds: Feeds) -> None:
        self._threads, self._feeds = threads, feeds

    async def get(
        self, key: ThreadKey, run_id: str, policy: Policy, *, wait: bool
    ) -> Outcome | Queued:
        """With no id, the run at the head."""
        reading = await self._threads.read(key)
        standing = reading.thread.standing
        if not (run_id := run_id or (standing.run_id if standing else "")):
            raise Error(Reason.RUN_NOT_FOUND, "The thread has no run at its head.")
        is_queued = bool(reading.thread.queue.find(run_id))
        if not (is_queued or await reading.find_run(run_id)):
            raise unknown_run(run_id)
        if wait and (is_queued or await reading.find_run(run_id) == reading.thread.live):
            reading = await self._once_ended(key, run_id)
        if number := await reading.find_run(run_id):
            return await self._outcome(reading, number, policy)
        try:
            [queued] = await self._threads.items.read(reading, policy, run_id)
        except Stale:
            return await self.get(key, run_id, policy, wait=wait)
        return queued

    async def _once_ended(self, key: ThreadKey, run_id: str) -> Reading:
        with self._threads.signals.watch(key) as signal:
            while True:
                reading = await self._threads.reread(key, signal)
                if reading.thread.was_deleted:
                    raise unknown_run(run_id)
                if await number_once_sent(reading, run_id) not in (None, reading.thread.live):
                    return reading
                await signal.changed.wait()

    async def _outcome(self, reading: Reading, number: int, policy: Policy) -> Outcome:
        live = await self._feeds.peek(reading)
        run = (await describe(reading, [number], live, policy))[number]
        if live and live.number == number:
            piece, summary = Piece.of(live.fold), reading.summary_of(live)
        else:
            [piece], [summary] = await reading.pieces([number]), await reading.summaries([number])
        return Outcome(run, Answer.of(piece, _shown(summary.standing, policy), _TEXT_BYTES))


def _shown(standing: Standing, policy: Policy) -> Standing:
    ending = policy.event(run_finished("", "", standing.outcome)) or {}
    questions = [shown for each in standing.questions if (shown := policy.event(each))]
    return replace(standing, outcome=ending.get("outcome"), questions=questions)
