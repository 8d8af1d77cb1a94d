"""A link to SQLite. Each call is one trip to the link's own thread."""

import asyncio
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Dialect

from threadkeep.store.link import TIMEOUT, Lost, Refused
from threadkeep.store.sql import Query, Rows


class SqliteLink:
    def __init__(self, path: str, dialect: Dialect, *, autocommit: bool) -> None:
        self._path, self._dialect, self._autocommit = path, dialect, autocommit
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection | None = None

    async def run(self, queries: Sequence[Query], *, commit: bool = False) -> Rows:
        bound = [query.compile(self._dialect) for query in queries]
        try:
            return await asyncio.wrap_future(self._thread.submit(self._run, bound, commit))
        except asyncio.CancelledError:
            self._thread.submit(self._disconnect)
            raise

    async def ping(self) -> None:
        """Nothing ends an idle connection."""

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))

    def _run(self, statements: list[tuple[str, Rows]], commit: bool) -> Rows:
        rows: Rows = ()
        try:
            connection = self._connection = self._connection or self._connect()
            if not (self._autocommit or connection.in_transaction):
                connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            raise Lost(error) from None
        try:
            for sql, parameters in statements:
                for each in parameters:
                    rows = connection.execute(sql, each).fetchall()
        except sqlite3.Error as error:
            connection.rollback()
            raise Refused(error, is_conflict=isinstance(error, sqlite3.IntegrityError)) from None
        try:
            if commit:
                connection.commit()
        except sqlite3.Error as error:
            self._disconnect()
            raise Lost(error) from None
        return rows

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=TIMEOUT, isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
