"""Connections to MySQL or SQLite."""

import asyncio
import logging
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiomysql
import pymysql
from pymysql.constants import CLIENT
from sqlalchemy import URL, Connection, Executable, Row, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

Rows = Sequence[Row[*tuple[Any, ...]]]
Values = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

FAILURES = (SQLAlchemyError, OSError)  # The latter includes timeouts.

_DRIVERS = {"mysql": "mysql+aiomysql", "sqlite": "sqlite+aiosqlite"}
TIMEOUT = 10
# MySQL ends a writer's connection after this long without a word, so that an instance that is
# frozen in a transaction lets go of its locks. A writer with nothing to write pings.
_IDLE_SECONDS, PING_SECONDS = 5, 2


class Unavailable(Error):
    """The database did not answer. If this was a commit, it may yet have taken effect."""

    def __init__(self) -> None:
        super().__init__(Reason.STORAGE_UNAVAILABLE, "The database is unavailable. Try again.")


class Database:
    """A pool for single statements in autocommit, and one connection for transactions."""

    def __init__(self, url: str, pool_size: int = 8, tls: ssl.SSLContext | None = None) -> None:
        self._url = _parse(url)
        self.statements = _engine(self._url, pool_size, tls, autocommit=True)
        self.transactions = _engine(self._url, 1, tls, autocommit=False)
        self._tasks = Tasks()

    def __str__(self) -> str:
        return self._url.set(drivername=self._url.get_backend_name(), query={}).render_as_string()

    async def execute(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement that is safe to repeat."""
        # Cancelling a query halfway would leave its connection unusable.
        return await self._tasks.shield(self._execute(statement, values), "query")

    async def _execute(self, statement: Executable, values: Values, *, retry: bool = True) -> Rows:
        try:
            async with asyncio.timeout(TIMEOUT), self.statements.connect() as connection:
                result = await connection.execute(statement, values)
                return result.all() if result.returns_rows else []
        except FAILURES as error:
            if retry and was_disconnected(error):
                return await self._execute(statement, values, retry=False)
            logger.warning("a query failed: %s", cause_of(error))
            raise Unavailable from None

    async def ping(self) -> None:
        def ping(connection: Connection) -> None:
            try:
                connection.connection.ping(False)
            except (
                Exception,
                asyncio.CancelledError,
            ):  # The driver's errors, which are not wrapped.
                connection.invalidate()
                raise

        if self._url.get_backend_name() == "mysql":
            with suppress(*FAILURES, pymysql.Error):
                async with asyncio.timeout(PING_SECONDS), self.transactions.connect() as connection:
                    await connection.run_sync(ping)

    async def close(self) -> None:
        await self._tasks.finish(patience=1)
        await self.statements.dispose()
        await self.transactions.dispose()


def was_disconnected(error: Exception) -> bool:
    """Whether the connection was dead, as pooled ones are after the database restarts."""
    return isinstance(error, DBAPIError) and error.connection_invalidated


def cause_of(error: Exception) -> str:
    """The driver's own words, without the statement that SQLAlchemy adds."""
    return repr(error.orig if isinstance(error, DBAPIError) else error)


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


def _engine(
    url: URL, pool_size: int, tls: ssl.SSLContext | None, *, autocommit: bool
) -> AsyncEngine:
    options: dict[str, Any] = {
        "pool_size": pool_size,
        "max_overflow": 0,
        "pool_timeout": TIMEOUT,
        "hide_parameters": True,
        # A connection rolls back what it left open. The pool would spend a statement on it again.
        "pool_reset_on_return": None,
    }
    if autocommit:
        options |= {"isolation_level": "AUTOCOMMIT", "skip_autocommit_rollback": True}
    if url.get_backend_name() == "sqlite":
        return _sqlite_engine(url, options, autocommit=autocommit)
    # READ COMMITTED takes no gap locks, which would deadlock writers of unrelated threads.
    options.setdefault("isolation_level", "READ COMMITTED")
    # The version check in `writes` relies on a NULL being refused.
    arguments: dict[str, Any] = {
        "sql_mode": "STRICT_ALL_TABLES",
        "charset": "utf8mb4",
        "connect_timeout": TIMEOUT,
    }
    if not autocommit:
        arguments["init_command"] = f"SET SESSION wait_timeout = {_IDLE_SECONDS}"
    if tls:
        arguments |= {"ssl": tls, "async_creator_fn": _TlsConnection.open}
    return create_async_engine(url, connect_args=arguments, **options)


class _TlsConnection(aiomysql.Connection):  # type: ignore[misc]
    """Left to itself, aiomysql goes on in plain text if the server claims to have no TLS."""

    @classmethod
    async def open(cls, **arguments: Any) -> "_TlsConnection":
        connection = cls(**arguments)
        await connection._connect()
        return connection

    async def _request_authentication(self) -> None:
        if not self.server_capabilities & CLIENT.SSL:
            raise pymysql.OperationalError(2026, "the server does not offer TLS")
        await super()._request_authentication()


def _sqlite_engine(url: URL, options: dict[str, Any], *, autocommit: bool) -> AsyncEngine:
    arguments = {"timeout": TIMEOUT, "isolation_level": None}
    engine = create_async_engine(url, connect_args=arguments, **options)
    if autocommit:
        return engine

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    @event.listens_for(engine.sync_engine, "begin")
    def lock_at_once(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine
