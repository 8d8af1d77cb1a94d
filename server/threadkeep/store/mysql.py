"""A link to MySQL, on which several statements share a round trip."""

import re
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import aiomysql
import pymysql
from pymysql.constants import CLIENT, CR, ER
from sqlalchemy import URL, Dialect

from threadkeep.limits import MIB
from threadkeep.store.link import TIMEOUT, Lost, Refused
from threadkeep.store.sql import Query, Rows

# MySQL ends a writer's connection after this long without a word, so that an instance that is
# frozen in a transaction lets go of its locks. A writer with nothing to write pings.
_IDLE_SECONDS = 5
_FAILURES = (pymysql.Error, OSError)
_HUNG_UP = (ER.SERVER_SHUTDOWN, 1927, 4031)  # The connection was killed; it was idle.
_LOCKED = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK)
_COMMIT = "COMMIT"
# Well below MySQL's packet limit, and quick to put together between two tokens.
_PACKET_BYTES = MIB
# Vitess finds a key's shard from hex. Larger values go as base64, so that the longest row fits.
_HEX_BYTES = 2**16
_INSERT = re.compile(r"(.*? VALUES )(\(.*?\))(.*)")
# Vitess would answer a read with the rows of an equal one under way, from before a commit.
_SELECT, _UNSHARED = "SELECT ", "SELECT /*vt+ CONSOLIDATOR=disabled */ "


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
        # The statements that were sent, and whose results have not come.
        unanswered: list[str] = []
        try:
            cursor = await connection.cursor()
            sql = (each for query in queries for each in statements(query, self._dialect, cursor))
            for unanswered in _packets(sql, [_COMMIT] if commit else []):
                await _send(cursor, unanswered)
            rows: Rows = await cursor.fetchall()
        except (*_FAILURES, TypeError) as error:  # The latter is a value that SQL cannot hold.
            code = error.args[0] if error.args else None
            is_cut = connection.is_gone or code in _HUNG_UP
            # MySQL runs nothing that comes after a statement which it refuses.
            is_in_doubt = _COMMIT in unanswered[: None if is_cut else 1]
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
        await self._unless_it_fails(connection.rollback())

    async def _unless_it_fails(self, work: Awaitable[object]) -> None:
        """Keep the connection only if this goes well."""
        with suppress(*_FAILURES):
            try:
                await work
            except BaseException:
                await self.close()
                raise


class Connection(aiomysql.Connection):  # type: ignore[misc]
    @property
    def is_gone(self) -> bool:
        """Only aiomysql's private reader knows of a hang-up without a round trip."""
        return bool(self.closed or self._reader.eof_received or self._reader.exception())

    def escape(self, obj: object) -> str:
        """Bytes go in forms with nothing to escape: aiomysql takes up to 35 ms for each MiB."""
        if isinstance(obj, bytes):
            if len(obj) > _HEX_BYTES:
                return f"FROM_BASE64('{b64encode(obj).decode()}')"
            return f"_binary X'{obj.hex()}'"
        if type(obj) not in self.encoders:  # aiomysql would store its `str`.
            raise TypeError(f"SQL cannot hold a value of type {type(obj).__name__}")
        literal: str = super().escape(obj)
        return literal

    def write_packet(self, payload: bytes) -> None:
        """Left to itself, aiomysql logs in in plain text if the server claims to have no TLS."""
        if self.client_flag & CLIENT.SSL and not self.server_capabilities & CLIENT.SSL:
            raise pymysql.OperationalError(
                CR.CR_SSL_CONNECTION_ERROR, "the server does not offer TLS"
            )
        super().write_packet(payload)


async def connect(url: URL, tls: ssl.SSLContext | None, *, autocommit: bool) -> Connection:
    connection = Connection(
        **url.translate_connect_args(username="user", database="db"),
        unix_socket=url.query.get("unix_socket"),
        ssl=tls,
        connect_timeout=TIMEOUT,
        autocommit=autocommit,
        charset="utf8mb4",
        # The version check in `writes` relies on a NULL being refused.
        sql_mode="STRICT_ALL_TABLES",
    )
    try:
        await connection.ping(reconnect=True)  # `aiomysql.connect` cannot open a subclass.
        if not autocommit:
            cursor = await connection.cursor()
            # It takes no gap locks, which would deadlock writers of unrelated threads.
            await cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            await cursor.execute(f"SET SESSION wait_timeout = {_IDLE_SECONDS}")
    except BaseException:
        connection.close()
        raise
    return connection


def statements(query: Query, dialect: Dialect, cursor: aiomysql.Cursor) -> Iterator[str]:
    """With their parameters in place, and with many rows to an insert.

    `executemany` would spend a round trip on each insert, or on each row of an upsert.
    """
    sql, rows = query.compile(dialect)
    if sql.startswith(_SELECT):
        sql = sql.replace(_SELECT, _UNSHARED, 1)
    if len(rows) == 1:
        yield cursor.mogrify(sql, rows[0])
        return
    start, template, end = _parts(sql)
    for group in _packets(cursor.mogrify(template, row) for row in rows):
        yield f"{start}{','.join(group)}{end}"


@lru_cache
def _parts(insert: str) -> tuple[str, ...]:
    match = _INSERT.fullmatch(insert)
    assert match, "only an insert takes several rows"
    return match.groups()


def _packets(parts: Iterable[str], last: Sequence[str] = ()) -> Iterator[list[str]]:
    """In groups that each fit a packet, or hold one large part. The final one ends with `last`."""
    packet: list[str] = []
    size = 0
    for part in parts:
        if packet and size + len(part) > _PACKET_BYTES:
            yield packet
            packet, size = [], 0
        packet.append(part)
        size += len(part)
    yield [*packet, *last]


async def _send(cursor: aiomysql.Cursor, packet: list[str]) -> None:
    """Run statements as one request, and take each off the list once it is answered."""
    await cursor.execute(";".join(packet))
    del packet[0]
    while packet:
        if not await cursor.nextset():
            cursor.connection.close()
            raise pymysql.OperationalError(CR.CR_COMMANDS_OUT_OF_SYNC, "a statement got no reply")
        del packet[0]
