"""Starts a run: commits its opening, and only then calls its agent."""

import asyncio
from functools import partial

from cachetools import FIFOCache

from threadkeep import clock
from threadkeep.agents import Hear
from threadkeep.agents.registry import Agents
from threadkeep.agui.events import Event, run_error
from threadkeep.errors import Reason
from threadkeep.files.access import Access
from threadkeep.files.ledger import FileChange
from threadkeep.files.tracking import Tracker
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.attachments import run_agent
from threadkeep.runs.feed import Feed
from threadkeep.runs.live import LiveRun
from threadkeep.runs.opening import open_run
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.settings import Settings
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import RunColumn
from threadkeep.store.records import Change
from threadkeep.store.writer import Writer
from threadkeep.threads.reading import Reading
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads

_FAMILIAR_THREADS = 10_000
_MOST_CONFLICTS = 1000


class Starter:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        writer: Writer,
        agents: Agents,
        access: Access,
        restores: Restores,
        settings: Settings,
    ) -> None:
        self._threads, self._registry, self._writer = threads, registry, writer
        self._agents, self._access, self._restores = agents, access, restores
        self._settings = settings
        # For each thread, how many runs its latest start had to read.
        self._familiar: FIFOCache[bytes, int] = FIFOCache(_FAMILIAR_THREADS)

    def reads(self, key: ThreadKey) -> tuple[tuple[RunColumn, ...], int | None]:
        """What to read with a thread so that a start usually needs no further statement.

        One that has had no run here lately is most often new. Its row alone then says all, and
        that read is shared with others.
        """
        if key.thread_key not in self._familiar:
            return (), None
        return ("piece", "ids"), self._familiar[key.thread_key]

    async def start(
        self, reading: Reading, request: RunRequest, plan: Plan, change: Change | None = None
    ) -> Feed:
        """Within a command. The start is committed as a part of `change`, if one is given."""
        key, policy, file_changes = reading.key, request.caller.policy, []
        self._registry.check_room(key, policy)  # Before any work is spent on it.
        change = change or Change(key, reading.thread)
        opened = await open_run(reading, change, request, plan, self._settings)
        if plan.parent != reading.thread.head:
            file_changes = await self._restores.plan(reading, plan.parent, change, force=False)

        tracker = Tracker(self._access, key)
        answered = reading.thread if plan.answers and not plan.can_queue else None
        live = LiveRun(opened, self._threads, self._writer, tracker, self._settings, answered)
        # Listed before the commit, so that whoever reads that it is live also finds it here.
        self._registry.add(live, policy)
        try:
            await self._threads.commit(change)
        except Exception:
            self._registry.remove(live)
            live.feed.cut_off(run_error(Reason.STORAGE_UNAVAILABLE.name, Unavailable().message), 0)
            raise

        async def connect(hear: Hear) -> None:
            agent = self._agents.get(key.app)
            await self._restores.finish(key, live.thread)
            run_input = opened.encode_input(await tracker.begin(live.thread))
            held, headers = self._access.attachments(key, live.thread), request.caller.headers
            await live.attempts.make(partial(run_agent, agent, held, run_input, headers, hear))

        if note := _conflicts_in(file_changes):
            live.feed.add(note, clock.now())
        reading.advance(change)
        self._familiar[key.thread_key] = opened.reach
        live.is_running = True
        self._registry.tasks.spawn(self._see_out(live, live.listen(connect)), f"run {live.run.id}")
        return live.feed

    async def _see_out(self, live: LiveRun, listening: asyncio.Task[None]) -> None:
        try:
            await live.finish(listening)
        except Exception:
            self._threads.doubt()  # So that the run is found and ended as an orphan.
            raise
        finally:
            self._registry.remove(live)


def _conflicts_in(file_changes: list[FileChange]) -> Event | None:
    paths = [each.path for each in file_changes if not each.is_applied][:_MOST_CONFLICTS]
    return (
        {"type": "CUSTOM", "name": "threadkeep.file_conflicts", "value": paths} if paths else None
    )
