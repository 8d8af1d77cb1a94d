"""MySQL or SQLite: for each shard, a pool of links for single statements, and the writer's."""

import asyncio
import logging
import ssl
from bisect import bisect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from sqlalchemy import URL, ClauseElement, NullPool, event, make_url, text
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.store import mysql
from threadkeep.store.link import TIMEOUT, Link, Lost, Refused
from threadkeep.store.shards import Shard, key_ranges, user_key_in
from threadkeep.store.sql import Query, Rows, Values
from threadkeep.store.sqlite import SqliteLink
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

_DRIVERS = {"mysql": "mysql+aiomysql", "mariadb": "mysql+aiomysql", "sqlite": "sqlite+aiosqlite"}
# Above the largest piece, log row and state. MariaDB's default is a little more.
_LEAST_PACKET = 16_000_000
_FIRST = attrgetter("first")


class Unavailable(Error):
    """The database did not answer. If this was a commit, it may yet have taken effect."""

    def __init__(self) -> None:
        super().__init__(Reason.STORAGE_UNAVAILABLE, "The database is unavailable. Try again.")


class Declined(Unavailable):
    """The database answered with an error, as Vitess does for a shard that is down."""


class Overtaken(Declined):
    """Another transaction has written a row that this one was to write."""


class Unstorable(Unavailable):
    """The database takes other writes, but it is of no use to try this one again."""

    def __init__(self, max_packet: int | None = None) -> None:
        reason, message = Reason.STORAGE_UNAVAILABLE, "The database refuses to store this."
        if max_packet:
            reason = Reason.LIMIT_EXCEEDED
            message = f"This is too large for the database's max_allowed_packet of {max_packet}."
        Error.__init__(self, reason, message)


class Database:
    def __init__(self, url: str, pool_size: int = 8, tls: ssl.SSLContext | None = None) -> None:
        self._url, self._pool_size = _parse(url), pool_size
        self._server = mysql.Server(self._url, tls)
        self.kind = self._url.get_backend_name()
        self.is_vitess = False
        self.sqlite_file = Path(str(self._url.database)) if self.kind == "sqlite" else None
        # For migrations, and for its dialect, which learns the server's version from them.
        self.engine = _engine(self._server)
        self._links: list[Link] = []
        # For statements on all users' rows. Without shards, it is the only one.
        self._whole = self._shard(b"", b"")
        self.shards = [self._whole]
        self.transactions, self.idle = self._whole.transactions, self._whole.idle
        self.tasks = Tasks()

    def __str__(self) -> str:
        return self._url.set(drivername=self.kind, query={}).render_as_string()

    async def survey(self) -> None:
        """Find its shards. Raises `SetupError` if it cannot hold what the limits allow."""
        if self.kind != "mysql":
            return
        [(version, max_packet)] = await self.execute(text("SELECT @@version, @@max_allowed_packet"))
        if max_packet < _LEAST_PACKET:
            raise SetupError(
                f"the database's max_allowed_packet is {max_packet}. Set it to 16M or more."
            )
        self.is_vitess = "Vitess" in version
        if self.is_vitess:
            names = [name for (name,) in await self.execute(text("SHOW VITESS_SHARDS"))]
            if ranges := key_ranges(names, str(self._url.database)):
                self.shards = [self._shard(*each) for each in ranges]

    def shard_of(self, user_key: bytes) -> Shard:
        return self.shards[bisect(self.shards, user_key, key=_FIRST) - 1]

    async def execute(self, statement: ClauseElement, values: Values = None) -> Rows:
        """Run one statement that is safe to repeat."""
        # Cancelling a query halfway would cost its connection.
        return await self.tasks.shield(self.run(Query(statement, values)), "query")

    @asynccontextmanager
    async def transaction(self, user_key: bytes) -> AsyncIterator[Link]:
        """A link to a user's shard, apart from the writer's. The block must end in a commit."""
        shard = self.shard_of(user_key)
        async with shard.upkeep_lock:
            try:
                async with asyncio.timeout(TIMEOUT):
                    yield shard.upkeep
            except Refused as error:
                if error.is_conflict:
                    raise Overtaken from None
                logger.warning("a transaction failed: %r", error)
                raise Declined from None
            except BaseException as error:
                await shard.upkeep.close()
                if isinstance(error, Lost | TimeoutError):
                    logger.warning("a transaction failed: %r", error)
                    raise Unavailable from None
                raise

    async def close(self) -> None:
        await self.tasks.finish(patience=1)
        for link in self._links:
            await link.close()

    async def run(self, query: Query) -> Rows:
        """As `execute`, for one of `tasks`, which no caller cancels."""
        user_key = user_key_in(query.values) if len(self.shards) > 1 else None
        idle = (self.shard_of(user_key) if user_key else self._whole).idle

        async def attempt() -> Rows:
            link = await idle.get()
            try:
                return await link.run([query])
            finally:
                idle.put_nowait(link)

        return await answer_to(attempt)

    def link(self, *, autocommit: bool) -> Link:
        """One more, which is for its caller to close."""
        if self.kind == "sqlite":
            return SqliteLink(str(self._url.database), self.engine.dialect, autocommit=autocommit)
        return mysql.MySqlLink(self._server, self.engine.dialect, autocommit=autocommit)

    def _shard(self, start: bytes, end: bytes) -> Shard:
        pool = [self.link(autocommit=True) for _ in range(self._pool_size)]
        transactions = self.link(autocommit=False)
        # SQLite has one transaction at a time, so a second link would only be in the way.
        aside = self.link(autocommit=False) if self.kind == "mysql" else None
        upkeep = self.link(autocommit=False)
        self._links += filter(None, [*pool, transactions, aside, upkeep])
        return Shard(start, end, pool, transactions, aside, upkeep)


async def answer_to(attempt: Callable[[], Awaitable[Rows]], *, retry: bool = True) -> Rows:
    """The rows of a statement that is safe to repeat. Raises `Unavailable`."""
    try:
        async with asyncio.timeout(TIMEOUT):
            return await attempt()
    except (Refused, Lost, TimeoutError) as error:
        if retry and isinstance(error, Refused) and error.may_pass:
            return await answer_to(attempt, retry=False)
        logger.warning("a query failed: %r", error)
        raise (Declined if isinstance(error, Refused) else Unavailable) from None


def _parse(given: str) -> URL:
    try:
        url = make_url(given)
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except ArgumentError, KeyError, ValueError:
        url = URL.create("")
    if not url.database or url.database == ":memory:":
        raise SetupError(
            "--database: expected mysql://user:password@host:port/db or sqlite:///file"
        )
    if unknown := url.query.keys() - {"unix_socket", "charset"}:
        names = ", ".join(sorted(unknown))
        raise SetupError(f"--database: the URL cannot take {names}. For TLS, see --database-tls")
    if url.get_backend_name() == "sqlite":
        Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return url


def _engine(server: mysql.Server) -> AsyncEngine:
    url = server.url
    if url.get_backend_name() == "mysql":
        connect = partial(mysql.connect, server, autocommit=False)
        return create_async_engine(url, async_creator=connect, poolclass=NullPool)
    arguments = {"timeout": TIMEOUT, "isolation_level": None}
    engine = create_async_engine(url, connect_args=arguments, poolclass=NullPool)

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # The file remembers it.
        connection.execute("PRAGMA secure_delete = ON")

    @event.listens_for(engine.sync_engine, "begin")
    def lock_at_once(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine
