"""Takes over one thread from an owner that is gone.

Its live run is adopted if it can resume. If not, it is ended with all that was kept of it. It is
not run again: its tools had effects.
"""

from threadkeep import clock
from threadkeep.agui.events import ENDINGS, Event
from threadkeep.files.access import Access
from threadkeep.files.tracking import Tracker
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.runs.ending import end_run
from threadkeep.runs.handover import Handovers
from threadkeep.runs.live import LOST_RUN
from threadkeep.runs.registry import Registry
from threadkeep.runs.salvage import failure_for, salvage
from threadkeep.store import formats
from threadkeep.store.database import Unstorable
from threadkeep.store.queries import Queries
from threadkeep.store.records import Change, LogRow
from threadkeep.store.spool import Spooled
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import Replay
from threadkeep.threads.threads import Threads


class Recovery:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        handovers: Handovers,
        queries: Queries,
        access: Access,
    ) -> None:
        self._threads, self._registry, self._handovers = threads, registry, handovers
        self._queries, self._access = queries, access

    async def recover(self, key: ThreadKey, owner: str, spooled: Spooled | None = None) -> None:
        """The commit makes the thread's chores ours. Spooled events are removed once stored."""

        async def act(reading: Reading) -> None:
            thread = reading.thread
            if thread.owner != owner or self._registry.find(key, thread):
                return
            change, name = Change(key, transitions.disown(thread)), (key.thread_key, thread.head)
            if thread.live:
                await self._take_run(reading, change, (spooled or {}).get(name))
            else:
                await self._threads.commit(change)
            (spooled or {}).pop(name, None)

        await self._threads.command(key, act)

    async def _take_run(self, reading: Reading, change: Change, spooled: LogRow | None) -> None:
        key, thread = reading.key, reading.thread
        run = Run(thread.head, await reading.state())
        Replay(key, run, best_effort=True).take(await self._queries.log(key, run.number))
        ending = _add_spooled(run, spooled) if spooled and not run.damage else LOST_RUN
        if ending is LOST_RUN and await self._handovers.can_adopt(reading, run):
            await self._handovers.adopt(reading, run)
            return
        if thread.standing:
            run.fold.opening = run.fold.opening or {"runId": thread.standing.run_id}
        tracker = Tracker(self._access, key)
        disowned, time = change.thread, clock.now()
        await end_run(change, run, ending, time, tracker, was_stopped=False, queue_delay=0)
        try:
            await self._threads.commit(change)
        except Unstorable as cause:
            await salvage(self._threads, key, disowned, run, failure_for(cause), time, tracker)


def _add_spooled(run: Run, spooled: LogRow) -> Event:
    """Returns the ending. A run that had ended in an outage keeps its own."""
    for entry in formats.load_log(spooled):
        if entry is None or entry.position > run.log.end:
            break  # The disk was full. What follows the gap would not fit on.
        if entry.event["type"] in ENDINGS:
            return entry.event
        if entry.position == run.log.end:
            run.record(entry.event, entry.time)
    return LOST_RUN
