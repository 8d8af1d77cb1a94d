"""A link to MySQL, on which several statements share a round trip."""

import re
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import aiomysql
import pymysql
from pymysql.constants import CLIENT, CR, ER
from sqlalchemy import URL, Dialect

from threadkeep.limits import MIB
from threadkeep.store.link import TIMEOUT, Locked, Lost, Oversized, Refused
from threadkeep.store.sql import Query, Rows

# MySQL ends a writer's connection after this long without a word, so that an instance that is
# frozen in a transaction lets go of its locks. A writer with nothing to write pings.
_IDLE_SECONDS = 5
_FAILURES = (pymysql.Error, OSError)
_HUNG_UP = (ER.SERVER_SHUTDOWN, 1927, 4031)  # The connection was killed; it was idle.
_LOCKED = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, 3572)  # The last answers NOWAIT.
_READ_ONLY = (ER.OPTION_PREVENTS_STATEMENT, 1792, 1836)  # The transaction is; the server is.
# They would deadlock writers of unrelated threads.
_NO_GAP_LOCKS = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
# The version check in `writes` relies on a NULL being refused, and so on the strict mode.
_DEFAULTS = (
    "SET sql_mode = 'STRICT_ALL_TABLES', completion_type = 0, sql_safe_updates = 0, "
    f"sql_big_selects = 1, sql_select_limit = {2**64 - 1}, group_concat_max_len = {16 * MIB}"
)
_FACTS = "SELECT @@max_allowed_packet, @@read_only, @@innodb_read_only"
_COMMIT = "COMMIT"
# Well below MySQL's packet limit, and quick to put together between two tokens.
_PACKET_BYTES = MIB
# Of a value that is sent in parts; and what a packet has besides a row.
_PART_BYTES, _SPARE_BYTES = 2 * MIB, 2**16
# Vitess finds a key's shard from hex. Larger values go as base64, so that the longest row fits.
_HEX_BYTES = 2**16
_INSERT = re.compile(r"(.*? VALUES )(\(.*?\))(.*)")
# Vitess would answer a read with the rows of an equal one under way, from before a commit.
_SELECT, _UNSHARED = "SELECT ", "SELECT /*vt+ CONSOLIDATOR=disabled */ "


@dataclass
class Server:
    """Whichever MySQL an address leads to. All links to it share this."""

    url: URL
    tls: ssl.SSLContext | None
    # How often one turned out to be no longer the primary. Each time, every link connects anew.
    failovers: int = 0


class MySqlLink:
    def __init__(self, server: Server, dialect: Dialect, *, autocommit: bool) -> None:
        self._server, self._dialect, self._autocommit = server, dialect, autocommit
        self._connection: Connection | None = None
        self._failovers = 0
        self._is_in_transaction = False

    async def run(self, queries: Sequence[Query], *, commit: bool = False) -> Rows:
        earlier, connection = self._connection, await self._connect()
        self._is_in_transaction = not (self._autocommit or commit)
        # The statements that were sent, and whose results have not come.
        unanswered: list[str] = []
        try:
            cursor, dialect, limit = await connection.cursor(), self._dialect, connection.max_packet
            sql = (each for query in queries for each in statements(query, dialect, cursor, limit))
            for unanswered in _packets(sql, [_COMMIT] if commit else []):
                await _send(cursor, unanswered)
            rows: Rows = await cursor.fetchall()
        except Oversized:
            await self._roll_back(connection)
            raise
        except (*_FAILURES, TypeError) as error:  # The latter is a value that SQL cannot hold.
            code = error.args[0] if error.args else None
            if code in _READ_ONLY:
                await self.close()
                if connection is not earlier:  # The address does not lead to a primary yet.
                    raise Lost(error) from None
                self._server.failovers += 1
                raise Refused(error, is_conflict=False, may_pass=True) from None
            is_cut = connection.is_gone or code in _HUNG_UP
            # MySQL runs nothing that comes after a statement which it refuses.
            is_in_doubt = _COMMIT in unanswered[: None if is_cut else 1]
            await (self.close() if is_cut else self._roll_back(connection))
            if is_in_doubt:
                raise Lost(error) from None
            if code in _LOCKED:
                raise Locked(error) from None
            is_conflict = isinstance(error, pymysql.IntegrityError)
            raise Refused(error, is_conflict=is_conflict, may_pass=is_cut) from None
        except BaseException:
            await self.close()
            raise
        return rows

    async def ping(self) -> None:
        with suppress(Lost):
            await self._unless_it_fails((await self._connect()).ping(False))

    async def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_in_transaction = None, False

    async def _connect(self) -> Connection:
        if (old := self._connection) and not self._is_in_transaction:
            # A former primary falls behind, so each read of one asks anew where the address leads.
            is_outdated = old.is_read_only or self._failovers != self._server.failovers
            # A commit sent to a server which has hung up could not be told from a lost one.
            if is_outdated or old.is_gone:
                await self.close()
        if self._connection is None:
            self._failovers = self._server.failovers
            try:
                self._connection = await connect(self._server, autocommit=self._autocommit)
            except _FAILURES as error:
                raise Lost(error) from None
        return self._connection

    async def _roll_back(self, connection: Connection) -> None:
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


class _Variable(str):
    """The name of a session's variable, in place of a value."""


class Connection(aiomysql.Connection):  # type: ignore[misc]
    max_packet, is_read_only = 1024 * MIB, False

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
        if isinstance(obj, _Variable):
            return obj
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


async def connect(server: Server, *, autocommit: bool) -> Connection:
    arguments = server.url.translate_connect_args(username="user", database="db")
    # MySQL's own clients send UTF-8. aiomysql encodes as Latin-1, which gives back these bytes.
    password = arguments.pop("password", "").encode().decode("latin-1")
    connection = Connection(
        **arguments,
        password=password,
        unix_socket=server.url.query.get("unix_socket"),
        ssl=server.tls,
        connect_timeout=TIMEOUT,
        autocommit=None,  # aiomysql would believe the greeting, which always says that it is on.
        charset="utf8mb4",
    )
    try:
        await connection.ping(reconnect=True)  # `aiomysql.connect` cannot open a subclass.
        await _set_up(connection, autocommit)
    except BaseException:
        connection.close()
        raise
    return connection


async def _set_up(connection: Connection, autocommit: bool) -> None:
    """Set all that we rely on, whatever the server's defaults are."""
    cursor, settings = await connection.cursor(), [f"SET autocommit = {autocommit:d}"]
    if not autocommit:
        settings += [_NO_GAP_LOCKS, "SET innodb_lock_wait_timeout = 1"]
    if "Vitess" in connection.get_server_info():
        # It is always strict, and follows its primaries. For most other settings it asks a shard,
        # and one that hangs would then keep the readers of every shard from connecting.
        await _send(cursor, settings)
        return
    settings += [_NO_GAP_LOCKS if autocommit else f"SET wait_timeout = {_IDLE_SECONDS}"]
    await _send(cursor, [*settings, _DEFAULTS, _FACTS])
    connection.max_packet, *read_only = await cursor.fetchone()
    connection.is_read_only = any(each not in (0, "OFF") for each in read_only)


def statements(
    query: Query, dialect: Dialect, cursor: aiomysql.Cursor, max_packet: int
) -> Iterator[str]:
    """With their parameters in place, and with many rows to an insert.

    `executemany` would spend a round trip on each insert, or on each row of an upsert.
    """
    sql, rows = query.compile(dialect)
    if sql.startswith(_SELECT):
        sql = sql.replace(_SELECT, _UNSHARED, 1)
    start, template, end = _parts(sql) if len(rows) > 1 else ("", sql, "")
    too_long = []

    def fitting() -> Iterator[str]:
        for row in rows:
            if len(text := cursor.mogrify(template, row)) + _SPARE_BYTES < max_packet:
                yield text
            else:
                too_long.append(row)

    for group in filter(None, _packets(fitting())):
        yield f"{start}{','.join(group)}{end}"
    for row in too_long:
        yield from _through_variables(start + template + end, row, cursor, max_packet)


def _through_variables(
    sql: str, row: tuple[Any, ...], cursor: aiomysql.Cursor, max_packet: int
) -> Iterator[str]:
    """Send a row's large values ahead in parts, so that only each value has to fit a packet."""
    large = {
        _Variable(f"@value{column}"): value
        for column, value in enumerate(row)
        if isinstance(value, bytes) and len(value) > _HEX_BYTES
    }
    if any(len(value) >= max_packet for value in large.values()):
        raise Oversized(max_packet)
    for name, value in large.items():
        for at in range(0, len(value), _PART_BYTES):
            setting = f"SET {name} = CONCAT({name}, %s)" if at else f"SET {name} = %s"
            yield cursor.mogrify(setting, [value[at : at + _PART_BYTES]])
    names = (_Variable(f"@value{column}") for column in range(len(row)))
    yield cursor.mogrify(sql, [n if n in large else v for n, v in zip(names, row, strict=True)])
    yield from (f"SET {name} = NULL" for name in large)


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
