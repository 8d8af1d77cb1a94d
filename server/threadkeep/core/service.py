"""Puts the core together, starts it and shuts it down."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from threadkeep.agents.registry import Agents
from threadkeep.core.branches import Branches
from threadkeep.core.catalogue import Catalogue
from threadkeep.core.gate import Gate
from threadkeep.core.history import History
from threadkeep.core.listing import Listing
from threadkeep.core.mirrors import Mirrors
from threadkeep.core.peers import Peers
from threadkeep.core.queue import Queues
from threadkeep.core.runs import Runs
from threadkeep.core.sending import Sending
from threadkeep.core.threads import Threads
from threadkeep.core.viewer import View
from threadkeep.core.watch import Watch
from threadkeep.errors import SetupError
from threadkeep.settings import Settings
from threadkeep.store.database import Database
from threadkeep.store.migrate import migrate
from threadkeep.store.queries import Queries
from threadkeep.store.records import ThreadKey
from threadkeep.store.roster import Roster
from threadkeep.store.writer import Writer
from threadkeep.tasks import Tasks


class Service:
    """All that the transports call."""

    def __init__(self, settings: Settings, database: Database, writer: Writer, agents: Agents):
        queries = Queries(database)
        self.settings, self.database = settings, database
        self.gate = Gate(settings)
        self.threads = threads = Threads(queries, writer)
        self.mirrors = mirrors = Mirrors(threads, queries)
        self.runs = runs = Runs(threads, mirrors, queries, writer, agents, settings)
        self.peers = Peers(threads, runs, mirrors, Roster(database), settings.data_dir)
        self.history = History(threads, runs, settings)
        self.queues = Queues(threads, runs, settings)
        self.sending = Sending(threads, runs, self.queues, self.history, agents)
        self.branches = Branches(threads, runs)
        self.catalogue = Catalogue(threads, runs, queries)
        self.listing = Listing(threads, runs)

    @property
    def is_ready(self) -> bool:
        return self.peers.is_connected and not self.runs.is_draining

    def watch(self, key: ThreadKey, view: View) -> Watch:
        return Watch(self.threads, self.history, self.queues, key, view)

    def view(self, **asked: Any) -> View:
        """A view with what was asked for, and the server's defaults where that is None."""
        names = ("follow", "lifecycle", "metadata", "best_effort")
        defaults = {name: getattr(self.settings, f"history_{name}") for name in names}
        return View(
            **defaults | {name: value for name, value in asked.items() if value is not None}
        )


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    async with AsyncExitStack() as stack:
        agents = Agents(settings.agent, dict(settings.agent_header))
        stack.push_async_callback(agents.close)
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"--data-dir: cannot use {settings.data_dir}: {error.strerror}"
            ) from None
        database = Database(settings.database_url, settings.pool_size)
        stack.push_async_callback(database.close)
        await migrate(database)
        writer = Writer(database, settings.flush_interval, settings.flush_events)
        stack.push_async_callback(writer.close)

        service = Service(settings, database, writer, agents)
        peers, chores = service.peers, Tasks()
        stack.push_async_callback(peers.leave)
        stack.push_async_callback(service.threads.tasks.finish, 0.5)
        stack.push_async_callback(chores.finish)
        await peers.join()
        chores.spawn(peers.beat_forever(), "heartbeat")
        chores.spawn(peers.watch_forever(), "takeover")
        chores.spawn(peers.obey_stops_forever(), "remote stops")
        chores.spawn(service.mirrors.poll_forever(), "mirrors")
        stack.push_async_callback(service.runs.drain)
        yield service
