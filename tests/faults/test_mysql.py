"""MySQL as it is run in production, on a server of this module's own."""

import pytest

from tests.support import events as ev
from tests.support.mysql import own_mysql


@pytest.fixture(scope="module")
def server():
    with own_mysql() as server:
        yield server


@pytest.fixture
def database_url(server):
    with server.database() as url:
        yield url


@pytest.mark.parametrize("name", ["ca.pem", "server-cert.pem"])
async def test_its_self_made_certificate_is_accepted(spawn, server, name):
    keep = await spawn("--database-ca", server.directory / "data" / name)
    assert ev.said(await keep.say("U")) == "re: U"
