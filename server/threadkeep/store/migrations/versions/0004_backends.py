"""Votes, usage totals, pending webhooks, the search index, and when each thread last changed."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB

revision = "0004"
down_revision = "0003"

KEY = sa.BINARY(16).with_variant(sa.LargeBinary(), "sqlite")
NAME = sa.VARBINARY(512).with_variant(sa.LargeBinary(), "sqlite")
BLOB = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")
INTEGER, BIG = sa.Integer(), sa.BigInteger()


def upgrade() -> None:
    if "changed_at" not in {c["name"] for c in sa.inspect(op.get_bind()).get_columns("threads")}:
        op.add_column("threads", sa.Column("changed_at", BIG, nullable=False, server_default="0"))
    _index("threads_by_change", "threads", "changed_at")

    _create(
        "feedback_votes",
        dict.fromkeys(("user_key", "thread_key", "message_key"), KEY),
        {"app": NAME, "user_id": NAME, "rating": INTEGER, "updated_at": BIG, "vote": BLOB},
    )
    _index("feedback_votes_by_time", "feedback_votes", "updated_at")

    tokens = [
        f"{kind}_tokens" for kind in ("input", "output", "total", "reasoning", "cached_input")
    ]
    _create(
        "usage_totals",
        {"user_key": KEY, "day": INTEGER, "slot": INTEGER},
        {"app": NAME, "user_id": NAME} | dict.fromkeys(("runs", "failed_runs", *tokens), BIG),
    )
    _index("usage_totals_by_day", "usage_totals", "day")

    _create(
        "webhook_deliveries",
        dict.fromkeys(("user_key", "thread_key", "id", "receiver"), KEY),
        {"due_at": BIG, "attempts": INTEGER, "claim": BIG}
        | {"outlasts_thread": sa.Boolean(), "webhook": BLOB},
    )
    _index("webhook_deliveries_by_due", "webhook_deliveries", "receiver", "due_at")

    keys: dict[str, Any] = {"user_key": KEY, "thread_key": KEY}
    _create("search_backlog", keys | {"version": BIG}, {"instance": KEY, "active_at": BIG})
    _index("search_backlog_by_instance", "search_backlog", "instance", "active_at")
    _create("search_runs", keys | {"number": INTEGER}, {"terms": BLOB})
    _create(
        "search_threads",
        {"user_key": KEY, "active_at": BIG, "thread_key": KEY},
        {"revision": BIG, "epoch": KEY, "title": KEY, "tip": INTEGER, "sieve": BLOB},
    )
    _index("search_threads_by_key", "search_threads", "user_key", "thread_key", is_unique=True)
    _create("search_sweeps", {"id": KEY}, {"position": BLOB})


def _create(name: str, key: dict[str, Any], rest: dict[str, Any]) -> None:
    op.create_table(
        name,
        *(sa.Column(n, kind, primary_key=True, autoincrement=False) for n, kind in key.items()),
        *(sa.Column(n, kind, nullable=False) for n, kind in rest.items()),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )


def _index(name: str, table: str, *columns: str, is_unique: bool = False) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns, unique=is_unique)
