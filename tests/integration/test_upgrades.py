import base64
import json
import sys

import pytest
from alembic import command
from sqlalchemy import MetaData, insert, make_url, select

from tests.formats.write import FOLDER, everything
from tests.support import events as ev
from tests.support.client import shows
from tests.support.programs import output
from tests.support.waiting import until
from threadkeep.errors import SetupError
from threadkeep.store.database import Database
from threadkeep.store.migrate import FORMER_VERSIONS, VERSIONS, configuration


def restore(connection, fixture):
    VERSIONS.create(connection)
    command.upgrade(configuration(connection), fixture["schema"])
    if fixture["schema"] <= "0002":
        VERSIONS.drop(connection)
        FORMER_VERSIONS.create(connection)
        connection.execute(insert(FORMER_VERSIONS), {"version_num": fixture["schema"]})
    tables = MetaData()
    tables.reflect(connection)
    for name, rows in fixture["tables"].items():
        for row in rows:
            values = {
                k: base64.b64decode(v["base64"]) if isinstance(v, dict) else v
                for k, v in row.items()
            }
            connection.execute(insert(tables.tables[name]), values)
    connection.commit()


def holds(found, expected):
    """Whether all that was there is there. Later versions may add fields."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected, strict=True))
    return found == expected


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def test_what_an_earlier_version_stored_opens_whole(host, agent, database_url, path):
    fixture, database = json.loads(path.read_text()), Database(database_url)
    async with database.engine.connect() as connection:
        await connection.run_sync(restore, fixture)
    await database.close()

    keep = await host()
    if fixture["schema"] <= "0002":  # A version that those releases refuse as newer.
        assert list(await keep.core.database.execute(select(FORMER_VERSIONS))) == [("0003", None)]
    await shows(keep, "U1", "partial")
    assert (await keep.ListRuns()).runs[0].error_code == "INSTANCE_LOST"
    await keep.DeleteThread()
    found = await everything(keep)
    assert [
        name for name, value in fixture["expected"].items() if not holds(found[name], value)
    ] == []

    await keep.say(threadId="waiting", resume=[{"interruptId": "i", "status": "resolved"}])
    await until(lambda: len(agent.inputs) == 2)
    assert (agent.inputs[0]["threadId"], agent.shown[-1]) == (fixture["memory"], ev.user("Q1"))
    await keep.CancelRollback(thread_id="branched")
    await keep.say("U3", threadId="branched")
    assert agent.inputs[-1]["state"] == {"k1": 1, "k2": 2}
    await keep.say(ev.user("U1"), ev.assistant("A1", "x"), "U2", threadId="deleted")
    assert agent.shown == [ev.user("U2")]


async def test_an_account_without_ddl_rights_serves_after_migrate(mysql, mysql_url, host):
    url = make_url(mysql_url)
    mysql.query(f"CREATE USER {url.database} IDENTIFIED BY 'password'")
    try:
        mysql.query(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {url.database}.* TO {url.database}")
        limited = url.set(username=url.database, password="password").render_as_string(False)
        with pytest.raises(SetupError, match="Run `threadkeep migrate`"):
            await host(database=limited, migrate=False)
        with pytest.raises(SetupError, match="command denied"):
            await host(database=limited)
        said = await output(sys.executable, "-m", "threadkeep", "migrate", "--database", mysql_url)
        assert "up to date" in said
        keep = await host(database=limited, migrate=False)
        assert ev.said(await keep.say("U")) == "re: U"
        await keep.stop()
    finally:
        mysql.query(f"DROP USER {url.database}")
