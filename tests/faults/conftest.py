import pytest

from tests.support.proxy import database_proxy


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture
async def link(database_url):
    """The way to the database for instances that are started with `--database link.url`."""
    async with database_proxy(database_url) as proxy:
        yield proxy
