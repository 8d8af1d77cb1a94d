"""Connections to MySQL or SQLite."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Executable, Row, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

Rows = Sequence[Row[*tuple[Any, ...]]]

FAILURES = (SQLAlchemyError, OSError)

_DRIVERS = {"mysql": "mysql+aiomysql", "sqlite": "sqlite+aiosqlite"}
_TIMEOUT = 10


class Unavailable(Error):
    """The database did not answer. If this was a commit, it may yet have taken effect."""

    def __init__(self) -> None:
        super().__init__(Reason.STORAGE_UNAVAILABLE, "The database is unavailable. Try again.")


class Database:
    """A pool for single statements in autocommit, and one connection for transactions."""

    def __init__(self, url: str, pool_size: int = 8) -> None:
        self._url = _parse(url)
        self.statements = _engine(self._url, pool_size, autocommit=True)
        self.transactions = _engine(self._url, 1, autocommit=False)
        self._tasks = Tasks()

    def __str__(self) -> str:
        return self._url.set(drivername=self._url.get_backend_name(), query={}).render_as_string()

    async def execute(self, statement: Executable, values: Mapping[str, Any] | None = None) -> Rows:
        """Run one statement that is safe to repeat."""
        # Cancelling a query halfway would leave its connection unusable.
        return await self._tasks.shield(self._execute(statement, values), "query")

    async def _execute(
        self, statement: Executable, values: Mapping[str, Any] | None, *, retry: bool = True
    ) -> Rows:
        try:
            async with self.statements.connect() as connection:
                result = await connection.execute(statement, values)
                return result.all() if result.returns_rows else []
        except FAILURES as error:
            if retry and was_disconnected(error):
                return await self._execute(statement, values, retry=False)
            logger.warning("a query failed: %s", cause_of(error))
            raise Unavailable from None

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
    if url.get_backend_name() == "sqlite":
        Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return url


def _engine(url: URL, pool_size: int, *, autocommit: bool) -> AsyncEngine:
    options: dict[str, Any] = {
        "pool_size": pool_size,
        "max_overflow": 0,
        "pool_timeout": _TIMEOUT,
        "hide_parameters": True,
    }
    if autocommit:
        options |= {"isolation_level": "AUTOCOMMIT", "skip_autocommit_rollback": True}
    if url.get_backend_name() == "sqlite":
        return _sqlite_engine(url, options, autocommit=autocommit)
    # READ COMMITTED takes no gap locks, which would deadlock writers of unrelated threads.
    options.setdefault("isolation_level", "READ COMMITTED")
    # The version check in `writes` relies on a NULL being refused.
    arguments = {"sql_mode": "STRICT_ALL_TABLES", "charset": "utf8mb4", "connect_timeout": _TIMEOUT}
    return create_async_engine(url, connect_args=arguments, **options)


def _sqlite_engine(url: URL, options: dict[str, Any], *, autocommit: bool) -> AsyncEngine:
    arguments = {"timeout": _TIMEOUT, "isolation_level": None}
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
