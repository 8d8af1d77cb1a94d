"""Brings a database's schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from threadkeep.errors import SetupError
from threadkeep.store.database import Database

_LOCK_SECONDS = 600


async def migrate(database: Database) -> None:
    try:
        async with database.transactions.connect() as connection:
            await connection.run_sync(_upgrade)
    except DBAPIError as error:
        raise SetupError(f"cannot set up the database {database}: {error.orig}") from None


def _upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")))
    scripts = ScriptDirectory.from_config(config)
    with _alone(connection):
        current = MigrationContext.configure(connection).get_current_revision()
        if current not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise SetupError(
                f"the database has schema {current}, which is newer than this Threadkeep's "
                f"({scripts.get_current_head()}); upgrade Threadkeep"
            )
        if current != scripts.get_current_head():
            command.upgrade(config, "head")
        connection.commit()


@contextmanager
def _alone(connection: Connection) -> Iterator[None]:
    """Keep out other instances that start at the same time. SQLite's transaction does that."""
    if connection.dialect.name != "mysql":
        yield
        return
    name = f"threadkeep:{connection.engine.url.database}"[:64]
    if not connection.scalar(select(func.get_lock(name, _LOCK_SECONDS))):
        raise SetupError("another instance has been migrating the database for ten minutes")
    try:
        yield
    finally:
        connection.execute(select(func.release_lock(name)))
