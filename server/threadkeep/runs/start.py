"""Starts a run: commits its opening, and only then calls its agent."""

from functools import partial
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec.structs import replace

from threadkeep import clock
from threadkeep.agents import Source
from threadkeep.agents.registry import Agents
from threadkeep.agui.events import Event, run_error
from threadkeep.errors import Reason
from threadkeep.files.access import Access
from threadkeep.files.ledger import FileChange
from threadkeep.files.tracking import Tracker
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Resumable
from threadkeep.runs.calling import Calling
from threadkeep.runs.ending import Wait
from threadkeep.runs.inflow import Inflow
from threadkeep.runs.live import LiveRun
from threadkeep.runs.opening import FILE_CONFLICTS, Opened, open_run
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.runs.succession import Succession, Unsent
from threadkeep.settings import Settings
from threadkeep.store import formats
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import RunColumn
from threadkeep.store.records import Change
from threadkeep.store.writer import Writer
from threadkeep.threads.reading import Reading
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads
from threadkeep.tracing import Tracer

_FAMILIAR_THREADS = 10_000
_MOST_CONFLICTS = 1000


class Recorder(NamedTuple):
    """A backend that takes the agent's place."""

    inflow: Inflow
    receipt: str


class Starter:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        writer: Writer,
        agents: Agents,
        access: Access,
        restores: Restores,
        calling: Calling,
        succession: Succession,
        tracer: Tracer,
        settings: Settings,
    ) -> None:
        self._threads, self._registry, self._writer = threads, registry, writer
        self._agents, self._access, self._restores = agents, access, restores
        self._calling, self._succession, self._settings = calling, succession, settings
        self._tracer = tracer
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
        self,
        reading: Reading,
        request: RunRequest,
        plan: Plan,
        change: Change | None = None,
        recorder: Recorder | None = None,
    ) -> LiveRun:
        """Within a command. The start is committed as a part of `change`, if one is given."""
        key, policy = reading.key, request.caller.policy
        self._registry.check_room(key, policy)  # Before any work is spent on it.
        change = change or Change(key, reading.thread)
        opened = await open_run(reading, change, request, plan, self._settings)
        if plan.parent != reading.thread.head:
            moves = await self._restores.plan(reading, plan.parent, change, force=False)
            if note := _conflicts_in(moves):
                opened.run.record(note, clock.now())
                change.logs += formats.dump_log(opened.run.number, opened.run.log.since(1))

        source, resumable = self._source_for(opened, recorder)
        trace = self._tracer.run(key, request.run_id, request.caller.headers)
        headers = {} if recorder else trace.headers
        if resumable:
            change.thread = replace(change.thread, resumable=replace(resumable, trace=trace.parent))
            self._succession.add_request(change, request.run_id, Unsent(opened.rest, headers))
        is_expected = bool(resumable and resumable.source != "unknown")
        answered = Wait(reading.thread.head, reading.thread.standing, reading.thread.trail)
        live = LiveRun(
            opened,
            self._threads,
            self._writer,
            Tracker(self._access, key),
            self._calling.tether(opened, is_expected=is_expected),
            self._settings,
            answered if opened.resumable.only_answers else None,
        )
        live.trace = trace
        # Listed before the commit, so that whoever reads that it is live also finds it here.
        self._registry.add(live, policy)
        try:
            await self._threads.commit(change)
        except Exception:
            self._registry.remove(live)
            live.feed.cut_off(run_error(Reason.STORAGE_UNAVAILABLE.name, Unavailable().message), 0)
            raise

        reading.advance(change)
        self._familiar[key.thread_key] = opened.reach
        send = partial(self._calling.send, live, source, opened, headers)
        self._registry.see_out(live, live.listen(send))
        return live

    def _source_for(
        self, opened: Opened, recorder: Recorder | None
    ) -> tuple[Source, Resumable | None]:
        """An agent that has yet to answer this instance may turn out to be behind a sidecar."""
        key, resumable = opened.change.key, opened.resumable
        if recorder:
            recorder.inflow.frame_as(key.thread_id, opened.run.id)
            recorder.inflow.may_go_on.set()
            return recorder.inflow, replace(resumable, source="backend", recorder=recorder.receipt)
        agent = self._agents.get(key.app)
        if agent.is_sidecar is None:
            return agent, resumable
        return agent, replace(resumable, source="sidecar") if agent.is_sidecar else None


def _conflicts_in(file_changes: list[FileChange]) -> Event | None:
    paths = [each.path for each in file_changes if not each.is_applied][:_MOST_CONFLICTS]
    return {"type": "CUSTOM", "name": FILE_CONFLICTS, "value": paths} if paths else None
