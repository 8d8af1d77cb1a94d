"""The contents of files, and what each run and each move of the head did to them."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB

revision = "0002"
down_revision = "0001"

BLOB = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")


def upgrade() -> None:
    _create("blobs", _key("hash", 32), _number("part"), sa.Column("data", BLOB, nullable=False))
    _create("edits", _number("number"), sa.Column("data", BLOB, nullable=False))


def _create(name: str, *columns: sa.Column[Any]) -> None:
    keys = [_key("user_key", 16), _key("thread_key", 16), _number("life")]
    op.create_table(name, *keys, *columns, if_not_exists=True, mysql_engine="InnoDB")


def _key(name: str, size: int) -> sa.Column[Any]:
    return sa.Column(
        name, sa.BINARY(size).with_variant(sa.LargeBinary(), "sqlite"), primary_key=True
    )


def _number(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)
