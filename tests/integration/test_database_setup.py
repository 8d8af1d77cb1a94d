"""Databases as operators bring them: shared with other programs, and under awkward names."""

import pytest
from sqlalchemy import inspect, make_url, text

from tests.support import events as ev
from threadkeep.errors import SetupError
from threadkeep.store.database import Database, Unavailable


@pytest.fixture
async def database(database_url):
    database = Database(database_url)
    yield database
    await database.close()


async def table_names(database):
    async with database.engine.connect() as connection:
        return await connection.run_sync(lambda each: inspect(each).get_table_names())


@pytest.mark.parametrize("version", ["ae1027a6acf", "0001", "0002"])
async def test_another_programs_version_is_left_alone(host, database, version):
    await database.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32))"))
    await database.execute(text(f"INSERT INTO alembic_version VALUES ('{version}')"))
    for message in ("U1", "U2"):
        assert ev.said(await (await host()).say(message)) == f"re: {message}"
    assert list(await database.execute(text("SELECT * FROM alembic_version"))) == [(version,)]


async def test_a_new_database_leaves_alembics_table_to_others(keep, database):
    assert "alembic_version" not in await table_names(database)


async def test_other_programs_tables_are_refused_by_name_and_nothing_is_made(host, database):
    await database.execute(text("CREATE TABLE items (id INT PRIMARY KEY, price INT)"))
    await database.execute(text("CREATE TABLE instances (id INT PRIMARY KEY, region INT)"))
    await database.execute(text("CREATE VIEW logs AS SELECT id FROM items"))
    await database.execute(text("CREATE TABLE orders (id INT PRIMARY KEY)"))
    with pytest.raises(SetupError, match=r"needs: instances, items, logs\. "):
        await host()
    assert sorted(await table_names(database)) == ["instances", "items", "orders"]


async def test_a_migration_that_was_cut_short_is_finished(host, database):
    first = await host()
    await first.say("U")
    await first.stop()
    await database.execute(text("DELETE FROM threadkeep_version"))
    assert await (await host()).contents() == ["U", "re: U"]


async def test_the_first_release_cannot_join(keep, database):
    """It would not find our version, but it does not start without this heartbeat."""
    with pytest.raises(Unavailable):
        await database.execute(text("INSERT INTO instances (id, beat) VALUES ('old', 0)"))


async def test_the_scheme_may_be_mariadb(host, mysql_url):
    url = make_url(mysql_url).set(drivername="mariadb").render_as_string(False)
    assert ev.said(await (await host(database=url)).say("U")) == "re: U"


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("name", ["100%", "a%20b", "what?mode=ro", "a#b é"])
async def test_the_data_directory_may_have_any_name(host, tmp_path, name):
    keep = await host(data_dir=tmp_path / name)
    assert ev.said(await keep.say("U")) == "re: U"
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    assert (tmp_path / name / "threadkeep.db").stat().st_size
