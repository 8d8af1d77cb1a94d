"""MySQL or SQLite: a pool of links for single statements, and one link for transactions."""

import asyncio
import logging
import ssl
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, ClauseElement, NullPool, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.store import mysql
from threadkeep.store.link import TIMEOUT, Link, Lost, Refused
from threadkeep.store.sql import Query, Rows, Values
from threadkeep.store.sqlite import SqliteLink
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

_DRIVERS = {"mysql": "mysql+aiomysql", "mariadb": "mysql+aiomysql", "sqlite": "sqlite+aiosqlite"}


class Unavailable(Error):
    """The database did not answer. If this was a commit, it may yet have taken effect."""

    def __init__(self) -> None:
        super().__init__(Reason.STORAGE_UNAVAILABLE, "The database is unavailable. Try again.")


class Declined(Unavailable):
    """The database answered with an error, as Vitess does for a shard that is down."""


class Database:
    def __init__(self, url: str, pool_size: int = 8, tls: ssl.SSLContext | None = None) -> None:
        self._url, self._tls = _parse(url), tls
        self.kind = self._url.get_backend_name()
        self.sqlite_file = Path(str(self._url.database)) if self.kind == "sqlite" else None
        # For migrations, and for its dialect, which learns the server's version from them.
        self.engine = _engine(self._url, tls)
        self.transactions = self._link(autocommit=False)
        self._links = [self._link(autocommit=True) for _ in range(pool_size)]
        # Last in, first out, so that no more links connect than the load needs.
        self.idle: asyncio.LifoQueue[Link] = asyncio.LifoQueue()
        for link in self._links:
            self.idle.put_nowait(link)
        self.tasks = Tasks()

    def __str__(self) -> str:
        return self._url.set(drivername=self.kind, query={}).render_as_string()

    async def execute(self, statement: ClauseElement, values: Values = None) -> Rows:
        """Run one statement that is safe to repeat."""
        # Cancelling a query halfway would cost its connection.
        return await self.tasks.shield(self.run(Query(statement, values)), "query")

    async def close(self) -> None:
        await self.tasks.finish(patience=1)
        for link in (*self._links, self.transactions):
            await link.close()

    async def run(self, query: Query, *, retry: bool = True) -> Rows:
        """As `execute`, for one of `tasks`, which no caller cancels."""
        try:
            async with asyncio.timeout(TIMEOUT):
                link = await self.idle.get()
                try:
                    return await link.run([query])
                finally:
                    self.idle.put_nowait(link)
        except (Refused, Lost, TimeoutError) as error:
            if retry and isinstance(error, Refused) and error.may_pass:
                return await self.run(query, retry=False)
            logger.warning("a query failed: %r", error)
            raise (Declined if isinstance(error, Refused) else Unavailable) from None

    def _link(self, *, autocommit: bool) -> Link:
        url, dialect = self._url, self.engine.dialect
        if self.kind == "sqlite":
            return SqliteLink(str(url.database), dialect, autocommit=autocommit)
        return mysql.MySqlLink(url, dialect, self._tls, autocommit=autocommit)


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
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


def _engine(url: URL, tls: ssl.SSLContext | None) -> AsyncEngine:
    if url.get_backend_name() == "mysql":
        connect = partial(mysql.connect, url, tls, autocommit=False)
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
