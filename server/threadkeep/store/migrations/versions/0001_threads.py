"""Threads, their runs, logs and queue items, and the instances that own live runs."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB

revision = "0001"
down_revision = None

KEY = sa.BINARY(16).with_variant(sa.LargeBinary(), "sqlite")
BLOB = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")


def upgrade() -> None:
    _create(
        "threads",
        *_keys(),
        *_required(sa.LargeBinary(), "app", "user_id", "thread_id"),
        *_required(sa.BigInteger(), "version"),
        sa.Column("updated_at", sa.BigInteger),
        *_required(sa.Integer(), "tip"),
        sa.Column("live", sa.Integer),
        sa.Column("owner", KEY),
        *_required(sa.Boolean(), "stopping"),
        *_required(BLOB, "record"),
        sa.Column("state", BLOB),
    )
    _index("threads_by_recency", "threads", "user_key", "updated_at", "thread_key")
    _index("threads_by_owner", "threads", "owner", "stopping")
    _create(
        "runs",
        *_keys("number"),
        *_required(sa.Integer(), "parent"),
        *_required(BLOB, "piece", "ids", "summary"),
        sa.Column("state", BLOB),
    )
    position = sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False)
    _create("logs", *_keys("number"), position, *_required(BLOB, "events"))
    _create("items", *_keys("number"), *_required(BLOB, "request"))
    _create(
        "instances", sa.Column("id", KEY, primary_key=True), *_required(sa.BigInteger(), "beat")
    )


# MySQL commits each statement of a migration by itself, so each is safe to repeat after a crash.
def _create(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB")


def _index(name: str, table: str, *columns: str) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns)


def _keys(*numbers: str) -> list[sa.Column[Any]]:
    keys = [sa.Column(name, KEY, primary_key=True) for name in ("user_key", "thread_key")]
    return [
        *keys,
        *(sa.Column(n, sa.Integer, primary_key=True, autoincrement=False) for n in numbers),
    ]


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
