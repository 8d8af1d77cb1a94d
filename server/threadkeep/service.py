"""Puts the core together, starts it and shuts it down."""

import secrets
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from threadkeep.agents.registry import Agents
from threadkeep.auth.gate import Gate
from threadkeep.cluster.peers import Peers
from threadkeep.commands.branches import Branches
from threadkeep.commands.queue import Queues
from threadkeep.commands.send import Sending
from threadkeep.commands.threads import Catalogue
from threadkeep.errors import Error, SetupError, internal_errors
from threadkeep.files.access import Access
from threadkeep.limits import MIB
from threadkeep.metrics import Metrics
from threadkeep.runs.registry import Runs
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.runs.request import Caller
from threadkeep.settings import Settings
from threadkeep.store.database import Database
from threadkeep.store.instances import Instances
from threadkeep.store.migrate import migrate
from threadkeep.store.queries import Queries
from threadkeep.store.records import ThreadKey
from threadkeep.store.spool import Spool
from threadkeep.store.writer import Writer
from threadkeep.tasks import Tasks
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads
from threadkeep.views.files import FileReader
from threadkeep.views.history import History
from threadkeep.views.listing import Listing
from threadkeep.views.viewer import View
from threadkeep.views.watch import Watch


class Service:
    """All that the transports call."""

    def __init__(
        self,
        settings: Settings,
        instance: str,
        database: Database,
        writer: Writer,
        agents: Agents,
        metrics: Metrics,
    ) -> None:
        queries = Queries(database)
        self.settings, self.database, self.metrics = settings, database, metrics
        self.agents = agents
        self.gate = Gate(settings, metrics)
        self.roster = Instances(database)
        self.threads = threads = Threads(instance, queries, writer)
        self.mirrors = mirrors = RemoteRuns(threads, queries)
        access = Access(settings, database, writer.spool.folder / "shadows")
        restores = Restores(threads, access)
        self.runs = runs = Runs(
            threads, mirrors, queries, writer, agents, restores, settings, metrics
        )
        self.peers = Peers(threads, runs, mirrors, self.roster, writer.spool)
        self.history = History(threads, runs, settings)
        self.queues = Queues(threads, runs, settings)
        self.sending = Sending(threads, runs, self.queues, self.history, agents)
        self.branches = Branches(threads, runs, restores)
        self.catalogue = Catalogue(threads, runs, queries, access)
        self.filing = FileReader(threads, runs, access)
        self.listing = Listing(threads, runs)
        metrics.live_runs.set_function(lambda: len(runs.live))
        metrics.spool_bytes.set_function(lambda: writer.spool.size)

    @property
    def is_ready(self) -> bool:
        return self.peers.is_connected and not self.runs.is_draining

    def watch(self, key: ThreadKey, view: View) -> Watch:
        return Watch(self.threads, self.history, self.queues, key, view)

    def view(self, caller: Caller, **asked: Any) -> View:
        """A view with what was asked for, and the server's defaults where that is None."""
        names = ("follow", "lifecycle", "metadata", "best_effort")
        defaults = {name: getattr(self.settings, f"history_{name}") for name in names}
        given = {name: value for name, value in asked.items() if value is not None}
        return View(**defaults | given, is_trusted=caller.is_trusted)

    @contextmanager
    def handling(self, method: str) -> Iterator[None]:
        """Time a request, and see that whatever goes wrong in it is an `Error`."""
        began, code = time.perf_counter(), "CANCELLED"
        try:
            with internal_errors(method):
                yield
            code = "OK"
        except Error as error:
            code = error.grpc_code
            raise
        finally:
            self.metrics.latency(method, code).observe(time.perf_counter() - began)


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    tls = None
    try:
        if settings.database_tls or settings.database_ca:
            tls = ssl.create_default_context(cafile=settings.database_ca)
    except OSError as error:
        raise SetupError(f"--database-ca: cannot load it: {error}") from None
    database = Database(settings.database_url, settings.pool_size, tls)
    try:
        await migrate(database, may_change=settings.migrate)
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    instance, metrics = secrets.token_hex(16), Metrics()
    async with AsyncExitStack() as stack:
        agents = Agents(settings.agent, settings.agent_header)
        stack.push_async_callback(agents.close)
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool = Spool(settings.data_dir, instance, settings.spool_mib * MIB)
        except OSError as error:
            raise SetupError(
                f"--data-dir: cannot use {settings.data_dir}: {error.strerror}"
            ) from None
        stack.callback(spool.close)
        database = await stack.enter_async_context(open_database(settings))
        writer = Writer(database, spool, settings, metrics)
        stack.push_async_callback(writer.close)

        service = Service(settings, instance, database, writer, agents, metrics)
        peers, chores = service.peers, Tasks()
        stack.push_async_callback(peers.leave)
        stack.push_async_callback(service.threads.tasks.finish, 0.5)
        stack.push_async_callback(chores.finish)
        await peers.join()
        chores.spawn(peers.beat_forever(), "heartbeat")
        chores.spawn(peers.watch_forever(), "takeover")
        chores.spawn(peers.obey_stops_forever(), "remote stops")
        chores.spawn(service.mirrors.poll_forever(), "mirrors")
        if settings.retention:
            chores.spawn(
                service.catalogue.expire_forever(service.roster, settings.retention), "expiry"
            )
        stack.push_async_callback(service.runs.drain)
        yield service
