"""The attachments that each thread holds, and the secret that their URLs are signed with."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _create(
        "attachments",
        _key("user_key", 16),
        _key("thread_key", 16),
        sa.Column("life", sa.Integer, primary_key=True, autoincrement=False),
        _key("hash", 32),
        sa.Column("size", sa.Integer, nullable=False),
    )
    _create("signing_keys", _key("id", 16), sa.Column("secret", sa.LargeBinary, nullable=False))
    version = sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False)
    _create("deletions", _key("user_key", 16), _key("thread_key", 16), version)
    _add_schema_version()
    # What is stored already is not counted, as that would take reading all of it.
    _add_counter("stored_bytes", sa.BigInteger())
    _add_counter("handovers", sa.Integer())
    _finish_earlier_deletions()


def _finish_earlier_deletions() -> None:
    """One that still has an owner is finished by whoever takes it over."""
    names = ("app", "user_id", "thread_id")
    threads = _table("threads", "updated_at", "owner", *names)
    user, thread = threads.c.user_key, threads.c.thread_key
    deleted = (
        sa.select(user, thread)
        .where(threads.c.updated_at.is_(None), threads.c.owner.is_(None))
        .order_by(user, thread)
        .limit(1000)
        .with_for_update()
    )
    connection, page = op.get_bind(), deleted
    while keys := [tuple(row) for row in connection.execute(page)]:
        blank = sa.update(threads).values(dict.fromkeys(names, b""))
        connection.execute(blank.where(sa.tuple_(user, thread).in_(keys)))
        # A run that died as it stored a thread's first files left these, with nothing to say so.
        blobs = _table("blobs")
        connection.execute(sa.delete(blobs).where(sa.tuple_(*blobs.c).in_(keys)))
        last_user, last_thread = keys[-1]
        page = deleted.where(user >= last_user, sa.or_(user > last_user, thread > last_thread))


def _table(name: str, *columns: str) -> sa.TableClause:
    every = ("user_key", "thread_key", *columns)
    return sa.table(name, *(sa.column(each, sa.LargeBinary) for each in every))


def _add_schema_version() -> None:
    """With no default, so that release 0.1.0 cannot beat, and so neither starts nor stays ready."""
    if "schema_version" not in {
        c["name"] for c in sa.inspect(op.get_bind()).get_columns("instances")
    }:
        op.add_column("instances", sa.Column("schema_version", sa.Integer, server_default="2"))
    with op.batch_alter_table("instances") as instances:
        instances.alter_column(
            "schema_version", existing_type=sa.Integer, nullable=False, server_default=None
        )


def _add_counter(name: str, kind: sa.Integer) -> None:
    if name not in {c["name"] for c in sa.inspect(op.get_bind()).get_columns("threads")}:
        op.add_column("threads", sa.Column(name, kind, nullable=False, server_default="0"))


def _create(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB")


def _key(name: str, size: int) -> sa.Column[Any]:
    return sa.Column(
        name, sa.BINARY(size).with_variant(sa.LargeBinary(), "sqlite"), primary_key=True
    )
