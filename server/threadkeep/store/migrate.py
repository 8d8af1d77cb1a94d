"""Brings a database's schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Column, Connection, Integer, MetaData, String, Table, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateTable

from threadkeep.errors import SetupError
from threadkeep.store.database import Database

_LOCK_SECONDS = 600
# Alembic's own table, with one more column. Vitess needs one to shard by that is never updated.
_VERSIONS = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), primary_key=True),
    Column("shard", Integer),
)


async def migrate(database: Database, *, may_change: bool = True) -> None:
    """Raises `SetupError` unless the schema is, or has been made, the one that this code needs."""
    try:
        async with database.engine.connect() as connection:
            await connection.run_sync(_upgrade, may_change)
    except DBAPIError as error:
        cause = error.orig.__cause__ or error.orig if error.orig else error
        detail = f" ({cause.__cause__})" if cause.__cause__ else ""
        raise SetupError(f"cannot set up the database {database}: {cause}{detail}") from None


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")))
    return config


def _upgrade(connection: Connection, may_change: bool) -> None:
    config = configuration(connection)
    scripts = ScriptDirectory.from_config(config)
    needed = scripts.get_current_head()

    def is_current() -> bool:
        found = MigrationContext.configure(connection).get_current_revision()
        if found not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise SetupError(
                f"the database has schema {found}, which is newer than this Threadkeep's "
                f"({needed}). Upgrade Threadkeep."
            )
        return found == needed

    if is_current():
        return
    if not may_change:
        raise SetupError(f"the database needs schema {needed}. Run `threadkeep migrate`.")
    connection.commit()  # Or the read above would block the instance that has the lock.
    with _alone(connection):
        if not is_current():
            connection.execute(CreateTable(_VERSIONS, if_not_exists=True))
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
