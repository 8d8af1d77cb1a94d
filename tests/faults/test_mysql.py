"""MySQL as it is run in production, on servers of this module's own."""

import asyncio
import base64
import random
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.caps import capped
from tests.support.client import refused, shows
from tests.support.mysql import own_mysql
from tests.support.proxy import database_proxy
from tests.support.waiting import until
from threadkeep.errors import SetupError
from threadkeep.limits import MIB


@pytest.fixture(scope="module")
def server():
    with own_mysql() as server:
        yield server


@pytest.fixture(scope="module")
def replica(server):
    with own_mysql("--server-id=2") as replica:
        source = f"SOURCE_HOST='127.0.0.1', SOURCE_PORT={server.url.port}, SOURCE_USER='root'"
        [(file, position, *_)] = server.query("SHOW BINARY LOG STATUS")
        start = f"SOURCE_LOG_FILE='{file}', SOURCE_LOG_POS={position}"
        replica.query(f"CHANGE REPLICATION SOURCE TO {source}, {start}")
        yield replica


@pytest.fixture
def database_url(server):
    with server.database() as url:
        yield url


@contextmanager
def setting(server, name, value):
    server.query(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        server.query(f"SET GLOBAL {name} = DEFAULT")


def noise(size, seed=0):
    """Text that hardly compresses."""
    return base64.b85encode(random.Random(seed).randbytes(size * 4 // 5)).decode()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("autocommit", 0),
        ("init_connect", "'SET autocommit = 0'"),
        ("sql_select_limit", 1),
        ("sql_safe_updates", 1),
        ("max_join_size", 1),
        ("completion_type", "'RELEASE'"),
        ("transaction_isolation", "'SERIALIZABLE'"),
    ],
)
async def test_the_servers_defaults_change_nothing(host, server, database_url, name, value):
    url = make_url(database_url)
    # Root is spared `init_connect`.
    server.query(f"CREATE USER {url.database}")
    server.query(f"GRANT ALL ON {url.database}.* TO {url.database}")
    own = url.set(username=url.database).render_as_string()
    with setting(server, name, value):
        keep, other = await host(database=own), await host(database=own)
        assert await other.contents() == []
        for message in ("U1", "U2"):
            await keep.say(message)
        assert await other.contents() == ["U1", "re: U1", "U2", "re: U2"]
        await other.DeleteThread()
        assert await keep.contents() == []
        await asyncio.gather(keep.stop(), other.stop())


@pytest.mark.parametrize("password", ["pässword", "пароль-密码-🔑"])
async def test_a_password_may_have_any_characters(host, server, database_url, password):
    url = make_url(database_url)
    server.query(f"CREATE USER {url.database} IDENTIFIED BY '{password}'")
    server.query(f"GRANT ALL ON {url.database}.* TO {url.database}")
    own = url.set(username=url.database, password=password).render_as_string(False)
    assert ev.said(await (await host(database=own)).say("U")) == "re: U"


async def test_too_small_a_packet_is_refused_by_name(host, server):
    with (
        setting(server, "max_allowed_packet", 4 * MIB),
        pytest.raises(SetupError, match=r"max_allowed_packet is 4194304\. Set it to 16M"),
    ):
        await host()


async def test_the_largest_messages_and_state_fit_a_packet_of_16_mb(spawn, server, agent):
    asked, answer, state = (noise(8 * MIB - 2000, seed) for seed in range(3))
    agent.plays(
        *ev.run(ev.event("STATE_SNAPSHOT", snapshot={"s": state}), *ev.text("a", answer[: 6 * MIB]))
    )
    with setting(server, "max_allowed_packet", 16 * MIB):
        keep = await spawn()
        async with capped(keep):
            events = await keep.say({"id": "U", "role": "user", "content": asked})
            assert events[-1]["type"] == "RUN_FINISHED"
            assert ev.texts(await keep.history()) == [asked, answer[: 6 * MIB]]
            assert await keep.state() == {"s": state}


@pytest.mark.parametrize("is_live", [False, True])
async def test_an_event_past_the_packet_limit_fails_its_run_and_frees_the_thread(
    spawn, server, agent, is_live
):
    large = [ev.assistant(f"A{n}", noise(7 * MIB, n)) for n in range(3)]
    with setting(server, "max_allowed_packet", 16 * MIB):
        keep = await spawn()
        async with capped(keep):
            stream, call = await mid_text(keep, agent)
            before = [ev.user("U1"), ev.assistant("a", "partial")]
            snapshot = ev.event("MESSAGES_SNAPSHOT", messages=[*before, *large])
            await (call.send if is_live else call.finish)(ev.end("a"), snapshot)
            ending = (await stream.rest())[-1]
            assert ending["code"] == "LIMIT_EXCEEDED"
            assert "max_allowed_packet" in ending["message"]
            assert (await keep.ListRuns()).runs[0].error_code == "LIMIT_EXCEEDED"
            await keep.say("U2")
            assert await keep.contents() == ["U1", "partial", "U2", "re: U2"]
            assert await keep.metric("threadkeep_spool_bytes") == 0


async def test_a_request_past_the_packet_limit_is_refused_by_name(host, server, agent):
    with setting(server, "max_allowed_packet", 16 * MIB):
        keep = await host()
        await mid_text(keep, agent)
        with refused("LIMIT_EXCEEDED", 413, "max_allowed_packet"):
            await keep.start("U2", if_busy="enqueue", forwardedProps={"p": noise(24 * MIB)})
        await keep.enqueue("Q1")
        assert await keep.queue() == ["Q1"]


@pytest.mark.parametrize("name", ["ca.pem", "server-cert.pem"])
async def test_only_its_own_self_made_certificate_is_accepted(spawn, server, replica, name):
    keep = await spawn("--database-ca", server.directory / "data" / name)
    assert ev.said(await keep.say("U")) == "re: U"
    with pytest.raises(RuntimeError, match="CERTIFICATE_VERIFY_FAILED"):
        await spawn("--database-ca", replica.directory / "data" / name)


async def test_while_it_is_read_only_history_is_served_and_health_says_so(keep, server):
    await keep.say("U1")
    with setting(server, "super_read_only", 1):
        with refused("STORAGE_UNAVAILABLE", 503):
            await keep.say("U2")
        assert not await keep.is_ready()
        assert await keep.contents() == ["U1", "re: U1"]
    server.query("SET GLOBAL read_only = 0")
    await until(keep.is_ready)
    assert ev.said(await keep.say("U2")) == "re: U2"


async def test_after_a_failover_writes_and_reads_go_to_the_new_primary(
    host, server, replica, agent, database_url
):
    """The old primary stays up, and keeps its connections."""
    replica.query("START REPLICA")
    async with database_proxy(database_url) as address:
        keep, reader = await host(database=address.url), await host(database=address.url)
        stream, call = await mid_text(keep, agent)
        await shows(reader, "U1", "partial")
        try:
            server.query("SET GLOBAL super_read_only = 1")
            await call.finish(ev.delta("a", " and whole"), ev.end("a"))
            [(file, position, *_)] = server.query("SHOW BINARY LOG STATUS")
            await asyncio.to_thread(replica.query, f"SELECT SOURCE_POS_WAIT('{file}', {position})")
            replica.query("STOP REPLICA")

            async def has_noticed():
                return not await keep.is_ready()

            await until(has_noticed)
            address.lead_to(("127.0.0.1", replica.url.port))
            assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
            await keep.say("U2")
            await shows(reader, "U1", "partial and whole", "U2", "re: U2")
            for instance in (keep, reader):
                await until(instance.is_ready)
                await instance.stop()
        finally:
            server.query("SET GLOBAL read_only = 0")
