"""What goes over one connection to a database: its values, its requests and its login."""

import asyncio
import random
import ssl
import struct

import pytest
from pymysql.constants import CLIENT
from sqlalchemy import bindparam, insert, select

from tests.support.proxy import database_proxy
from threadkeep.limits import MIB
from threadkeep.service.core import open_database
from threadkeep.settings import Settings
from threadkeep.store import mysql
from threadkeep.store.database import Database
from threadkeep.store.link import Lost, Refused
from threadkeep.store.sql import Query
from threadkeep.store.tables import items, runs

KEYS = b"u" * 16, b"t" * 16
ECHO = select(bindparam("value"))
INSERT = insert(items)
NUMBERS = select(items.c.number).order_by(items.c.number)
VALUES = {
    "floats": [0.75, -0.1, 1e-300, 1.7976931348623157e308, 3.0],
    "integers": [0, -1, 2**63 - 1],
    "text": ["", "0.75", "é😀", "'); COMMIT; --", "\\", "\\'", "%s %(a)s ?", '\0\n\r\x1a"'],
    "none": [None],
    "bytes": [b"", bytes(range(256)), bytes(range(256)) * 300, *(bytes([n]) for n in range(256))],
}


@pytest.fixture
async def database(database_url):
    async with open_database(Settings(database=database_url)) as database:
        yield database


@pytest.fixture
async def proxied(mysql_url):
    async with (
        database_proxy(mysql_url) as proxy,
        open_database(Settings(database=proxy.url)) as database,
    ):
        yield database, proxy


def inserting(*numbers):
    return Query(INSERT, [(*KEYS, number, b"request") for number in numbers])


@pytest.mark.parametrize("kind", VALUES)
async def test_parameters_come_back_as_they_were(database, kind):
    for value in VALUES[kind]:
        [(found,)] = await database.execute(ECHO, {"value": value})
        assert (found, type(found)) == (value, type(value))


async def test_booleans_come_back_as_one_and_zero(database):
    for value in (True, False):
        assert list(await database.execute(ECHO, {"value": value})) == [(int(value),)]


async def test_a_value_that_sql_cannot_hold_undoes_its_transaction(database):
    link = database.transactions
    await link.run([inserting(1)])
    with pytest.raises(Refused):
        await link.run([Query(INSERT, [(*KEYS, 2, object())])], commit=True)
    await link.run([inserting(3, 4)], commit=True)
    assert list(await database.execute(NUMBERS)) == [(3,), (4,)]


async def test_a_row_that_hex_would_take_past_the_packet_limit_is_stored(database):
    # The largest piece, and the summary of a large request that hardly compresses.
    piece, summary = map(random.Random(0).randbytes, (16 * MIB, 17 * MIB))
    row = (*KEYS, 1, 0, piece, b"", summary, None)
    await database.transactions.run([Query(insert(runs), [row])], commit=True)
    assert list(await database.execute(select(runs))) == [row]


async def test_a_transaction_is_one_request(proxied, monkeypatch):
    database, _ = proxied
    await database.transactions.run([inserting(1)], commit=True)
    requests, query = [], mysql.Connection.query
    monkeypatch.setattr(
        mysql.Connection, "query", lambda self, sql: requests.append(sql) or query(self, sql)
    )
    await database.transactions.run([inserting(2, 3, 4), inserting(5)], commit=True)
    [request] = requests
    assert [each.split()[0] for each in request.split(";")] == ["INSERT", "INSERT", "COMMIT"]


async def test_a_refused_commit_is_told_from_a_lost_one(proxied):
    database, proxy = proxied
    link = database.transactions
    with pytest.raises(Refused) as refusal:
        await link.run([inserting(1), inserting(1)], commit=True)
    assert refusal.value.is_conflict
    proxy.lose_reply(b"INSERT INTO items")
    with pytest.raises(Lost):
        await link.run([inserting(2), inserting(3)], commit=True)
    assert list(await database.execute(NUMBERS)) == [(2,), (3,)]


@pytest.mark.parametrize("plugin", [b"caching_sha2_password", b"mysql_clear_password"])
async def test_a_server_that_offers_no_tls_is_sent_nothing(plugin):
    heard = asyncio.Queue()

    async def greet(reader, writer):
        offered = CLIENT.PROTOCOL_41 | CLIENT.SECURE_CONNECTION | CLIENT.PLUGIN_AUTH
        flags = struct.pack("<HBHHB10x", offered & 0xFFFF, 255, 0, offered >> 16, 21)
        greeting = b"\x0a8.4.0\0\1\0\0\0saltsalt\0%bsaltsaltsalt\0%b\0" % (flags, plugin)
        writer.write(struct.pack("<I", len(greeting)) + greeting)
        heard.put_nowait(await reader.read(1))
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"mysql://keeper:secret@127.0.0.1:{server.sockets[0].getsockname()[1]}/chat"
        link = Database(url, tls=ssl.create_default_context()).transactions
        with pytest.raises(Lost, match="does not offer TLS"):
            await link.run([Query(NUMBERS)])
        assert await heard.get() == b""
