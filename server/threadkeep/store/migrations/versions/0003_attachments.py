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


def _create(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, if_not_exists=True, mysql_engine="InnoDB")


def _key(name: str, size: int) -> sa.Column[Any]:
    return sa.Column(
        name, sa.BINARY(size).with_variant(sa.LargeBinary(), "sqlite"), primary_key=True
    )
