"""Brings a database's schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    Column,
    Connection,
    Integer,
    MetaData,
    String,
    Table,
    func,
    inspect,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateTable

from threadkeep.errors import SetupError
from threadkeep.store import tables
from threadkeep.store.database import Database

_LOCK_SECONDS = 600


def _version_table(name: str) -> Table:
    """Alembic's, with one more column. Vitess needs one to shard by that is never updated."""
    version = Column("version_num", String(32), primary_key=True)
    return Table(name, MetaData(), version, Column("shard", Integer))


VERSIONS = _version_table("threadkeep_version")
# Schemas 0001 and 0002 kept their version under Alembic's default name, as other programs do.
FORMER_VERSIONS = _version_table("alembic_version")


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
    config = Config(attributes={"connection": connection, "version_table": VERSIONS.name})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


def _upgrade(connection: Connection, may_change: bool) -> None:
    config = configuration(connection)
    scripts = ScriptDirectory.from_config(config)
    needed = scripts.get_current_head()

    def is_current() -> bool:
        context = MigrationContext.configure(connection, opts={"version_table": VERSIONS.name})
        found = context.get_current_revision()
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
            _refuse_clashes(connection)
            _retire_former_version(connection)
            connection.execute(CreateTable(VERSIONS, if_not_exists=True))
            # With no version here, it begins with the first. Each is safe to repeat.
            command.upgrade(config, "head")
        connection.commit()


def _refuse_clashes(connection: Connection) -> None:
    """A migration would take another program's table for one that it had made itself."""
    inspector = inspect(connection)

    def is_ours(table: Table) -> bool:
        key = set(inspector.get_pk_constraint(table.name)["constrained_columns"])
        columns = {column["name"] for column in inspector.get_columns(table.name)}
        needed = set(table.c.keys())
        is_earlier = key < columns < needed  # An earlier schema may have had fewer columns.
        return key == {c.name for c in table.primary_key} and (columns == needed or is_earlier)

    taken = [table for table in tables.metadata.sorted_tables if inspector.has_table(table.name)]
    if names := ", ".join(table.name for table in taken if not is_ours(table)):
        raise SetupError(
            f"the database has another program's tables under names that Threadkeep needs: "
            f"{names}. Give Threadkeep a database of its own."
        )


def _retire_former_version(connection: Connection) -> None:
    """Leave a version there that release 0.1.0 refuses, unless the table is another program's."""
    has_table, version = inspect(connection).has_table, FORMER_VERSIONS.c.version_num
    is_former = has_table(tables.threads.name) and not has_table(VERSIONS.name)
    if is_former and has_table(FORMER_VERSIONS.name):
        ours = update(FORMER_VERSIONS).where(version.in_(["0001", "0002"]))
        connection.execute(ours.values(version_num="0003"))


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
