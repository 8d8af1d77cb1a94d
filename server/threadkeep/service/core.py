"""Puts the subsystems together, starts them and shuts them down."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from threadkeep.agents.registry import Agents
from threadkeep.auth.forwarding import Forwarding
from threadkeep.auth.gate import Gate
from threadkeep.auth.pace import Pace
from threadkeep.auth.tickets import Tickets
from threadkeep.auth.urls import Signer
from threadkeep.cluster.copies import Copies
from threadkeep.cluster.heartbeat import Heartbeat
from threadkeep.cluster.remote_stops import obey_stops_forever
from threadkeep.cluster.takeover import Takeover
from threadkeep.commands.adding import Adding
from threadkeep.commands.attaching import Attaching
from threadkeep.commands.branches import Branches
from threadkeep.commands.deletion import Deletion
from threadkeep.commands.dispatch import Dispatcher
from threadkeep.commands.queue import Queues
from threadkeep.commands.quota import Quota
from threadkeep.commands.record import Recording
from threadkeep.commands.send import Sending
from threadkeep.commands.titles import Titles
from threadkeep.commands.user_erasure import UserErasure
from threadkeep.errors import SetupError
from threadkeep.exports.loading import Imports
from threadkeep.exports.writing import Exports
from threadkeep.files.access import Access
from threadkeep.limits import MIB
from threadkeep.metrics import Metrics
from threadkeep.model.facts import ErasureDue, ItemDue, RestoreDue
from threadkeep.runs.calling import Calling
from threadkeep.runs.drain import Drain
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.handover import Handovers
from threadkeep.runs.recovery import Recovery
from threadkeep.runs.registry import Registry
from threadkeep.runs.remote_runs import RemoteRuns
from threadkeep.runs.report import Report
from threadkeep.runs.start import Starter
from threadkeep.runs.stop import Stopper
from threadkeep.runs.succession import Succession
from threadkeep.search.backlog import Backlog
from threadkeep.search.indexer import Indexer
from threadkeep.settings import Settings
from threadkeep.store.attachments import shared_secret
from threadkeep.store.blobs import BlobStore
from threadkeep.store.bucket import Bucket
from threadkeep.store.database import Database
from threadkeep.store.deletions import Deletions
from threadkeep.store.feedback import Votes
from threadkeep.store.instances import Instances
from threadkeep.store.migrate import migrate
from threadkeep.store.pulse import Pulse
from threadkeep.store.queries import Queries
from threadkeep.store.search_index import SearchIndex
from threadkeep.store.spool import SHADOWS, Spool
from threadkeep.store.tls import trusting
from threadkeep.store.writer import Writer
from threadkeep.supervisor import Supervisor
from threadkeep.threads.reconciler import Reconciler
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads
from threadkeep.tracing import Tracer, open_tracer
from threadkeep.views.attachments import AttachmentReader
from threadkeep.views.files import FileReader
from threadkeep.views.history import History
from threadkeep.views.listing import Listing
from threadkeep.views.outcome import Outcomes
from threadkeep.views.reports import Reports
from threadkeep.views.search import Search
from threadkeep.views.thread_list import ThreadLists
from threadkeep.views.threads import ThreadReader
from threadkeep.webhooks.outbox import Outbox


class Core:
    """One instance's parts, from the lowest layer up."""

    def __init__(
        self,
        settings: Settings,
        instance: str,
        database: Database,
        writer: Writer,
        agents: Agents,
        metrics: Metrics,
        tracer: Tracer,
        blobs: BlobStore,
        secret: bytes,
    ) -> None:
        self.settings, self.database, self.agents, self.metrics = (
            settings,
            database,
            agents,
            metrics,
        )
        self.writer, self.tracer = writer, tracer
        self.supervisor = supervisor = Supervisor(metrics)
        self.gate = Gate(settings, metrics, tracer)
        queries, spool = Queries(database), writer.spool
        self._instances = instances = Instances(database)
        access = Access(settings, blobs, spool.folder / SHADOWS)

        self.threads = threads = Threads(instance, queries, writer, blobs, agents.find)
        reconciler, restores = Reconciler(instance, supervisor), Restores(threads, access)

        indexer = Indexer(SearchIndex(database), threads, queries)
        self.backlog = Backlog(instance, database, indexer, supervisor)
        self.outbox = Outbox(settings, database, threads, supervisor, metrics)
        threads.consumers += [self.outbox, self.backlog] if settings.search else [self.outbox]

        self.registry = registry = Registry(instance, settings, threads.doubt)
        self._remote_runs = remote_runs = RemoteRuns(threads.signals, queries, supervisor)
        self.feeds = feeds = Feeds(registry, remote_runs)
        tickets, forwarding = Tickets(secret), Forwarding(settings)
        succession = Succession(secret, forwarding)
        calling = Calling(threads, access, restores, succession, tickets, settings)
        owning = threads, registry, writer, agents, access
        starter = Starter(*owning, restores, calling, succession, tracer, settings)
        handovers = Handovers(*owning, calling, succession, remote_runs, tracer, settings, metrics)
        recovery = Recovery(threads, registry, handovers, queries, access)
        self.stopper = stopper = Stopper(threads, registry, feeds, recovery)

        self.heartbeat = Heartbeat(threads, instances, Pulse(database, instance), spool)
        self._takeover = Takeover(
            threads,
            registry,
            recovery,
            remote_runs,
            self.heartbeat,
            instances,
            spool,
            supervisor,
            agents.serves,
            settings.reattach_timeout,
        )
        drain = Drain(threads, registry, remote_runs, self._takeover.has_peers, settings)
        self._drain, self.end_grace = drain.drain, drain.end_grace

        self._copies = Copies(Deletions(database), access.shadows, database.sqlite_file, supervisor)

        dispatcher = Dispatcher(
            threads, reconciler, registry, starter, stopper, agents, forwarding, settings
        )
        self.attaching = attaching = Attaching(threads, blobs)
        self.queues = Queues(threads, registry, feeds, dispatcher, attaching, forwarding)
        self.recording = Recording(
            threads,
            registry,
            starter,
            stopper,
            handovers,
            feeds,
            dispatcher,
            agents,
            attaching,
            tickets,
        )
        self.quota = quota = Quota(database, settings.max_user_stored_mib)
        self.pace = pace = Pace(settings.max_user_starts)
        self.sending = Sending(
            threads,
            starter,
            stopper,
            feeds,
            self.queues,
            dispatcher,
            agents,
            attaching,
            pace,
            quota,
        )
        self.branches = Branches(threads, stopper, feeds, restores)
        self.adding = Adding(threads, feeds, agents, attaching)
        self.deletion = Deletion(threads, stopper, queries, access, indexer)
        self.user_erasure = UserErasure(database, self.deletion, access, self._copies.drop_now)
        self.exports, self.imports = Exports(threads, database, access), Imports(threads, access)

        self.history, self.outcomes = History(threads, feeds, settings), Outcomes(threads, feeds)
        self.listing, self.reports = Listing(threads, feeds, Votes(database)), Reports(database)
        self.thread_reader = ThreadReader(threads, queries)
        self.thread_lists = ThreadLists(database, self.thread_reader)
        self.search = Search(threads, queries, database, is_on=settings.search)
        self.file_reader = FileReader(threads, feeds, access)
        self.attachment_reader = AttachmentReader(blobs, Signer(secret))

        report = Report(metrics, registry)
        listeners = [registry.hear, reconciler.hear, report.hear, self.thread_lists.hear]
        if app := settings.titles:
            self.titles = Titles(app, threads, registry, agents, blobs, supervisor, settings)
            listeners.append(self.titles.hear)
        threads.tell_commits_to(*listeners)
        reconciler.assign(ItemDue, "dispatch", dispatcher.dispatch)
        reconciler.assign(RestoreDue, "restore", restores.restore)
        reconciler.assign(ErasureDue, "erasure", self.deletion.erase)
        metrics.spool_bytes.set_function(lambda: spool.size)

    async def start(self) -> None:
        """Join the other instances, take over from any that died here, and begin the rounds."""
        await self._copies.start()
        await self.heartbeat.join()
        keep_running, instances = self.supervisor.keep_running, self._instances
        keep_running(self.heartbeat.beat_forever, "heartbeat")
        await self._takeover.start()
        keep_running(self._takeover.watch_forever, "takeover")
        keep_running(self._copies.drop_forever, "scrubbing")
        parts = self.threads.instance, instances, self.registry, self._remote_runs
        for shard in self.database.shards:
            keep_running(partial(self._remote_runs.poll_forever, shard), "remote runs")
            keep_running(partial(obey_stops_forever, *parts, shard), "remote stops")
            keep_running(partial(self.thread_lists.poll_forever, shard), "thread lists")
        self.outbox.start()
        if self.settings.search:
            self.backlog.start()
        else:
            await self.backlog.forgo()
        if retention := self.settings.retention:
            expire = partial(
                self.deletion.expire_forever,
                instances,
                self.supervisor,
                retention,
                self.agents.serves,
            )
            keep_running(expire, "expiry")

    async def drain(self) -> None:
        await self._drain()
        self.thread_lists.dismiss_all()


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    tls = trusting(settings.database_ca) if settings.database_tls or settings.database_ca else None
    database = Database(settings.database_url, settings.pool_size, tls)
    try:
        await migrate(database, may_change=settings.migrate)
        await database.survey()
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_core(settings: Settings) -> AsyncIterator[Core]:
    instance, metrics = secrets.token_hex(16), Metrics(settings.app)
    async with AsyncExitStack() as stack:
        tracer = stack.enter_context(open_tracer())
        agents = Agents(settings)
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
        blobs = BlobStore(database, await Bucket.open(settings.blobs) if settings.blobs else None)
        secret = await shared_secret(database)
        writer = Writer(database, spool, settings, metrics)
        stack.push_async_callback(writer.close)

        core = Core(settings, instance, database, writer, agents, metrics, tracer, blobs, secret)
        stack.push_async_callback(core.heartbeat.leave)
        stack.push_async_callback(core.outbox.close)
        if not settings.search:  # Another instance may have swept since this one started.
            stack.push_async_callback(core.backlog.forgo)
        stack.push_async_callback(core.threads.tasks.finish, 0.5)
        stack.push_async_callback(core.supervisor.finish)
        await core.start()
        stack.push_async_callback(core.drain)
        yield core
