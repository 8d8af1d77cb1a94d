"""A link to MySQL, on which several statements share a round trip."""

import ssl
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import suppress

import aiomysql
import pymysql
from pymysql.constants import CLIENT, COMMAND, CR, ER
from sqlalchemy import URL, Dialect

from threadkeep.store.link import TIMEOUT, Lost, Refused
from threadkeep.store.replies import Replies
from threadkeep.store.sql import PACKET_BYTES, Query, Rows

# MySQL ends a writer's connection after this long without a word, so that an instance that is
# frozen in a transaction lets go of its locks. A writer with nothing to write pings.
_IDLE_SECONDS = 5
_FAILURES = (pymysql.Error, OSError)
_HUNG_UP = (ER.SERVER_SHUTDOWN, 1927, 4031)  # The connection was killed; it was idle.
_LOCKED = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK)
_COMMIT = b"COMMIT"
_READ_BYTES = 2**18


class MySqlLink:
    def __init__(
        self, url: URL, dialect: Dialect, tls: ssl.SSLContext | None, *, autocommit: bool
    ) -> None:
        self._url, self._dialect, self._tls, self._autocommit = url, dialect, tls, autocommit
        self._connection: Connection | None = None
        self._is_in_transaction = False

    async def run(self, queries: Sequence[Query], *, commit: bool = False) -> Rows:
        connection = await self._connect()
        self._is_in_transaction = not (self._autocommit or commit)
        statements = (sql for query in queries for sql in query.for_mysql(self._dialect))
        try:
            for packet in _packets(statements, commit=commit):
                rows = await connection.run(packet)
        except (*_FAILURES, TypeError) as error:  # The latter is a value that SQL cannot hold.
            code = error.args[0] if error.args else None
            is_cut = connection.is_gone or code in _HUNG_UP
            # MySQL runs nothing that comes after a statement which it refuses.
            is_in_doubt = _COMMIT in connection.unanswered[: None if is_cut else 1]
            await (self.close() if is_cut else self._roll_back(connection))
            if is_in_doubt:
                raise Lost(error) from None
            is_conflict = isinstance(error, pymysql.IntegrityError)
            may_pass = is_cut or code in _LOCKED
            raise Refused(error, is_conflict=is_conflict, may_pass=may_pass) from None
        except BaseException:
            await self.close()
            raise
        return rows

    async def ping(self) -> None:
        if self._connection and not self._connection.is_gone:
            await self._unless_it_fails(self._connection.ping(False))

    async def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_in_transaction = None, False

    async def _connect(self) -> "Connection":
        # A commit that is sent to a server which has hung up could not be told from a lost one.
        if self._connection and self._connection.is_gone and not self._is_in_transaction:
            await self.close()
        if self._connection is None:
            try:
                self._connection = await connect(self._url, self._tls, autocommit=self._autocommit)
            except _FAILURES as error:
                raise Lost(error) from None
        return self._connection

    async def _roll_back(self, connection: "Connection") -> None:
        self._is_in_transaction = False
        await self._unless_it_fails(connection.run([b"ROLLBACK"]))

    async def _unless_it_fails(self, work: Awaitable[object]) -> None:
        """Keep the connection only if this goes well."""
        with suppress(*_FAILURES):
            try:
                await work
            except BaseException:
                await self.close()
                raise


class Connection(aiomysql.Connection):  # type: ignore[misc]
    # The statements that were sent, and whose results have not come.
    unanswered: Sequence[bytes] = ()

    @property
    def is_gone(self) -> bool:
        return bool(self.closed or self._reader.eof_received or self._reader.exception())

    async def run(self, statements: list[bytes]) -> Rows:
        """The rows of the last statement."""
        self.unanswered, replies = statements, Replies()
        await self._execute_command(COMMAND.COM_QUERY, b";".join(statements))
        try:
            while replies.count < len(statements):
                replies.feed(await self._read(replies.missing))
        finally:
            self.unanswered = statements[replies.count :]
        return replies.rows

    async def _read(self, missing: int) -> bytes:
        """What has arrived. A long packet is read whole, or each part would copy those before."""
        is_long = missing > _READ_BYTES
        data: bytes = await (
            self._read_bytes(missing) if is_long else self._reader.read(_READ_BYTES)
        )
        if not data:
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, "the server hung up")
        return data

    async def _request_authentication(self) -> None:
        """Left to itself, aiomysql goes on in plain text if the server claims to have no TLS."""
        if self._ssl_context and not self.server_capabilities & CLIENT.SSL:
            raise pymysql.OperationalError(2026, "the server does not offer TLS")
        await super()._request_authentication()


async def connect(url: URL, tls: ssl.SSLContext | None, *, autocommit: bool) -> Connection:
    connection = Connection(
        **url.translate_connect_args(username="user", database="db"),
        unix_socket=url.query.get("unix_socket"),
        ssl=tls,
        connect_timeout=TIMEOUT,
        autocommit=autocommit,
        charset="utf8mb4",
        # The version check in `writes` relies on a NULL being refused, and `sql` on backslashes.
        sql_mode="STRICT_ALL_TABLES",
    )
    try:
        await connection._connect()
        if not autocommit:
            # It takes no gap locks, which would deadlock writers of unrelated threads.
            await connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            await connection.query(f"SET SESSION wait_timeout = {_IDLE_SECONDS}")
    except BaseException:
        connection.close()
        raise
    return connection


def _packets(statements: Iterable[bytes], *, commit: bool) -> Iterator[list[bytes]]:
    packet: list[bytes] = []
    for statement in statements:
        if packet and sum(map(len, packet)) + len(statement) > PACKET_BYTES:
            yield packet
            packet = []
        packet.append(statement)
    yield [*packet, _COMMIT] if commit else packet
