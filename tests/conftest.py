from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.agent import ScriptedAgent, serving
from tests.support.hosted import Hosted
from tests.support.mysql import any_mysql
from tests.support.oracle import open_oracle
from tests.support.process import Process
from tests.support.vitess import IS_VITESS, vitess

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mysql():
    with vitess() if IS_VITESS else any_mysql() as server:
        yield server


@pytest.fixture
def mysql_url(mysql):
    with mysql.database() as url:
        yield url


@pytest.fixture(params=["mysql"] if IS_VITESS else ["sqlite", "mysql"])
def database_url(request, tmp_path):
    """A module that overrides this with one of the two runs on that alone."""
    if request.param == "mysql":
        return request.getfixturevalue("mysql_url")
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
async def agent():
    scripted = ScriptedAgent()
    async with serving(scripted.handle) as scripted.url:
        yield scripted


@pytest.fixture(scope="session")
async def oracle():
    async with open_oracle() as opened:
        yield opened


@pytest.fixture
async def host(agent, database_url, tmp_path):
    """Starts instances on one database, with these settings in place of the defaults."""
    fixed = {"data_dir": tmp_path, "database": database_url, "agent": [agent.url]}
    async with AsyncExitStack() as stack:

        async def launch(ca=None, **options):
            hosted = await Hosted.launch(fixed | options, ca)
            stack.push_async_callback(hosted.close)
            return hosted

        yield launch


@pytest.fixture
async def keep(host):
    return await host()


@pytest.fixture
async def spawn(agent, database_url, tmp_path):
    """Starts real processes on one database, with these flags."""
    async with AsyncExitStack() as stack:

        async def launch(*flags, machine="one", **options):
            fixed = ["--database", database_url, "--data-dir", tmp_path / machine]
            agents = [] if "--agent" in flags else ["--agent", agent.url]
            process = await Process.launch(*fixed, *agents, *flags, **options)
            stack.push_async_callback(process.close)
            return process

        yield launch
