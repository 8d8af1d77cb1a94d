"""The runs that this instance owns: starting them, stopping any run, and ending orphans."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from cachetools import FIFOCache
from msgspec.structs import replace

from threadkeep import clock, logs
from threadkeep.agents import Hear
from threadkeep.agents.registry import Agents
from threadkeep.agui.events import run_error
from threadkeep.commands.admission import Plan
from threadkeep.errors import Error, Reason, too_many
from threadkeep.files import moves
from threadkeep.files.tracking import Tracker
from threadkeep.metrics import Metrics
from threadkeep.runs import start as starts
from threadkeep.runs.feed import Feed, Tap
from threadkeep.runs.live import LiveRun
from threadkeep.runs.recovery import end_orphan
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.runs.request import Caller, RunRequest
from threadkeep.settings import Settings
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import Queries, RunColumn
from threadkeep.store.records import Change, Thread, ThreadKey
from threadkeep.store.spool import Spooled
from threadkeep.store.writer import Stale, Writer
from threadkeep.tasks import Tasks
from threadkeep.threads.reading import Reading
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads, receipt, shutting_down, with_receipts

T = TypeVar("T")

logger = logging.getLogger(__name__)

# Longer than it takes to find that an owner has died.
_STOP_SECONDS = 30
_STOP_ATTEMPTS = 5
_FAMILIAR_THREADS = 10_000
_LAST_ENDINGS_SECONDS = 3


class Busy(Exception):
    """Raised by a command that needs the thread's live run stopped first."""


class Runs:
    def __init__(
        self,
        threads: Threads,
        mirrors: RemoteRuns,
        queries: Queries,
        writer: Writer,
        agents: Agents,
        restores: Restores,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self.live: dict[ThreadKey, LiveRun] = {}
        self.is_draining = False
        self._draining = asyncio.Lock()
        self._threads, self._mirrors, self._queries = threads, mirrors, queries
        self._writer, self._agents, self._settings = writer, agents, settings
        self._restores, self._access = restores, restores.access
        self._tasks, self._metrics = Tasks(), metrics
        self._by_user: Counter[bytes] = Counter()
        self._familiar: FIFOCache[bytes, bool] = FIFOCache(_FAMILIAR_THREADS)
        threads.on_commit.append(self._note_change)

    def start_reads(self, key: ThreadKey) -> tuple[tuple[RunColumn, ...], int | None]:
        """What to read with a thread so that a start usually needs no further statement.

        One that has had no run here lately is most often new. Its row alone then says all, and
        that read is shared with others.
        """
        if key.thread_key not in self._familiar:
            return (), None
        spoken = self._settings.context_messages
        return ("piece", "ids"), spoken // 2 + 3 if spoken else None

    def check_room(self, caller: Caller, key: ThreadKey) -> None:
        settings = self._settings
        if len(self.live) >= settings.max_runs:
            raise too_many("This instance", settings.max_runs, "live runs")
        if not caller.is_trusted and self._by_user[key.user_key] >= settings.max_user_runs:
            raise too_many("The user", settings.max_user_runs, "live runs")

    async def start(
        self,
        reading: Reading,
        request: RunRequest,
        plan: Plan,
        amend: Callable[[Change], None] = lambda change: None,
    ) -> Tap:
        """Commit a run's start, within a command, and only then call its agent."""
        start = await starts.prepare(reading, request, plan, self._settings)
        amend(start.change)
        key, thread, file_changes = reading.key, reading.thread, []
        if plan.parent != thread.head:
            file_changes = await moves.plan(
                self._access, key, thread, plan.parent, force=False, change=start.change
            )
        if self.is_draining:
            raise shutting_down()
        if replaced := self.live.get(key):
            replaced.give_up()
            self._forget(replaced)
        # Listed before the commit, so that whoever reads that it is live also finds it here.
        live = self.live[key] = LiveRun(
            start, self._threads, self._writer, Tracker(self._access, key), self._settings
        )
        self._by_user[key.user_key] += 1
        try:
            await self._threads.commit(start.change)
        except (Stale, Unavailable):
            self._forget(live)
            live.feed.cut_off(run_error(Reason.STORAGE_UNAVAILABLE.name, Unavailable().message), 0)
            raise

        async def connect(hear: Hear) -> None:
            agent = self._agents.get(key.app)
            await self._restores.finish(key, live.thread)
            run_input = start.encode_input(await live.tracker.begin(live.thread))
            await agent.run(run_input, request.caller.headers, hear)

        if conflicts := [each.path for each in file_changes if not each.is_applied]:
            note = {
                "type": "CUSTOM",
                "name": "threadkeep.file_conflicts",
                "value": conflicts[:1000],
            }
            live.feed.add(note, clock.now())

        reading.advance(start.change)
        self._familiar[key.thread_key] = True
        live.is_running = True
        self._tasks.spawn(self._run(live, live.listen(connect)), f"run {live.run_id}")
        return Tap(live.feed, 0)

    def local(self, key: ThreadKey, thread: Thread) -> LiveRun | None:
        live, is_ours = self.live.get(key), thread.owner == self._threads.instance
        return live if live and is_ours and live.feed.number == thread.live else None

    @asynccontextmanager
    async def follow(self, reading: Reading) -> AsyncIterator[Feed | None]:
        """The feed of the reading's live run, if it has one, wherever that is."""
        if not reading.thread.live:
            yield None
        elif live := self.local(reading.key, reading.thread):
            yield live.feed
        else:
            async with self._mirrors.follow(reading) as feed:
                yield feed

    async def peek(self, reading: Reading) -> Feed | None:
        """The reading's live run as far as it has come."""
        async with self.follow(reading) as feed:
            return feed

    async def stop(self, key: ThreadKey, run_id: str = "", request_id: str = "") -> str:
        """Stop the live run, or hold the due item, and return its id once that is stored."""
        done = receipt("stop", request_id)
        live = self.live.get(key)
        if live and live.is_running and run_id in ("", live.run_id):
            thread = live.thread
            if not thread.queue.urgent and done not in thread.receipts:
                await self._halt(live, done)  # Without the database, so that it works in an outage.
                return live.run_id

        async def act(reading: Reading) -> tuple[Reading, str]:
            thread, queue = reading.thread, reading.thread.queue
            if done in thread.receipts:
                return reading, ""
            if thread.live and thread.standing:
                target = thread.standing.run_id
            else:
                target = (queue.urgent or queue.items[0].id) if queue.due_at else ""
            if not target or run_id not in ("", target):
                which = f"The run {run_id!r} is not live" if run_id else "No run is live"
                raise Error(Reason.NO_LIVE_RUN, f"{which}.")
            held = replace(queue, due_at=None, urgent=None)
            thread = replace(thread, queue=held, stopping=bool(thread.live))
            await self._threads.commit(Change(key, with_receipts(thread, done)))
            return reading, target

        reading, target = await self._threads.command(key, act)
        if target or reading.thread.stopping:
            await self.await_stop(key, reading.thread)
        return target

    async def stopping_first(self, key: ThreadKey, command: Callable[[], Awaitable[T]]) -> T:
        """Run a command, and whenever it raises `Busy`, stop the thread and run it again."""
        for _ in range(_STOP_ATTEMPTS):
            with suppress(Busy):
                return await command()
            try:
                await self.stop(key)
            except Error as error:
                if error.reason is not Reason.NO_LIVE_RUN:
                    raise
        raise Error(Reason.THREAD_CHANGED, "New runs keep starting on the thread. Try again.")

    async def await_stop(self, key: ThreadKey, thread: Thread) -> None:
        """Wait for the ending of a thread's live run, which has been marked as stopping."""
        if not thread.live:
            return
        if live := self.local(key, thread):
            await self._halt(live)
            return
        if thread.owner == self._threads.instance:
            await self.recover(key, self._threads.instance)
        reading = await self._threads.read(key)
        if reading.thread.live != thread.live:
            return
        async with self.follow(reading) as feed:
            try:
                if feed:
                    await asyncio.wait_for(feed.ended.wait(), _STOP_SECONDS)
            except TimeoutError:
                raise Unavailable from None

    async def recover(self, key: ThreadKey, owner: str, spooled: Spooled | None = None) -> None:
        """Take over what an owner left undone. Its spooled events are removed once stored."""

        async def act(reading: Reading) -> None:
            if reading.thread.owner != owner or self.local(reading.key, reading.thread):
                return
            change = Change(key, replace(reading.thread, owner=None))
            if number := reading.thread.live:
                extra = (spooled or {}).get((key.thread_key, number))
                stored = await self._queries.log(key, number)
                await end_orphan(reading, change, stored, extra, Tracker(self._access, key))
            await self._threads.commit(change)
            (spooled or {}).pop((key.thread_key, number or 0), None)

        await self._threads.command(key, act)

    async def drain(self) -> None:
        """Take no new runs, give live ones their grace, then end them with their text kept."""
        self.is_draining = True
        async with self._draining:  # A second caller waits for the first, and finds nothing to do.
            await self._drain()

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ENDINGS_SECONDS):
                for key in [key for key, live in self.live.items() if not live.is_running]:
                    async with self._threads.lock(key):  # Its start is being committed.
                        pass
        await self._tasks.wait(self._settings.shutdown_grace)
        for live in self.live.values():
            live.listener.fail(Reason.SHUTTING_DOWN, "The server shut down before the run ended.")
        await self._tasks.finish(_LAST_ENDINGS_SECONDS)
        self._threads.dismiss_watchers()
        self._mirrors.dismiss_viewers()

    async def _run(self, live: LiveRun, listening: asyncio.Task[None]) -> None:
        try:
            await live.run(listening)
        except Exception:
            self._threads.doubt()  # So that the run is found and ended as an orphan.
            raise
        finally:
            self._forget(live)

    def _forget(self, live: LiveRun) -> None:
        if self.live.get(live.key) is live:
            del self.live[live.key]
            self._by_user[live.key.user_key] -= 1
            if not self._by_user[live.key.user_key]:
                del self._by_user[live.key.user_key]

    async def _halt(self, live: LiveRun, receipt: str = "") -> None:
        live.stop(receipt)
        await live.attempted.wait()
        if not live.feed.ended.is_set():
            raise Unavailable

    def _note_change(self, change: Change) -> None:
        if live := self.live.get(change.key):
            live.thread = change.thread
        standing = change.thread.standing
        if change.runs and standing and standing.status != "live":
            self._metrics.endings(standing.status).inc()
            failure = f": {change.failure}" if change.failure else ""
            about = logs.about(change.key, standing.run_id)
            logger.info("run %s%s", standing.status, failure, extra=about)
