"""The schema. Every row of a user's data starts with `user_key`, the key to shard by.

No column is text: names and JSON are bytes, so no character set or collation can alter them.
"""

from typing import Any

from sqlalchemy import (
    BINARY,
    VARBINARY,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
)
from sqlalchemy.dialects.mysql import LONGBLOB

from threadkeep.model.usage import Usage

KEY = BINARY(16).with_variant(LargeBinary(), "sqlite")
HASH = BINARY(32).with_variant(LargeBinary(), "sqlite")
NAME = VARBINARY(512).with_variant(LargeBinary(), "sqlite")
BLOB = LargeBinary().with_variant(LONGBLOB(), "mysql")

# That of the newest migration.
SCHEMA_VERSION = 4

metadata = MetaData()


def _keys() -> list[Column[Any]]:
    return [Column("user_key", KEY, primary_key=True), Column("thread_key", KEY, primary_key=True)]


def _number(name: str = "number", kind: type[Integer] = Integer) -> Column[int]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


# `record` is the truth. The columns before it repeat the parts that queries filter on.
# The three names are empty once the thread has been deleted and erased.
threads = Table(
    "threads",
    metadata,
    *_keys(),
    Column("app", LargeBinary, nullable=False),
    Column("user_id", LargeBinary, nullable=False),
    Column("thread_id", LargeBinary, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("updated_at", BigInteger),
    Column("tip", Integer, nullable=False),
    Column("live", Integer),
    Column("owner", KEY),
    Column("stopping", Boolean, nullable=False),
    Column("record", BLOB, nullable=False),
    Column("state", BLOB),
    # What its changes have added since it was made, less attachments. `record` does not have it.
    Column("stored_bytes", BigInteger, nullable=False, server_default="0"),
    Column("handovers", Integer, nullable=False, server_default="0"),
    # 0 if it has not changed since the column was added.
    Column("changed_at", BigInteger, nullable=False, server_default="0"),
    Index("threads_by_change", "changed_at"),
    Index("threads_by_recency", "user_key", "updated_at", "thread_key"),
    Index("threads_by_owner", "owner", "stopping"),
)

# One row for each run that has ended. Rows never change.
runs = Table(
    "runs",
    metadata,
    *_keys(),
    _number(),
    Column("parent", Integer, nullable=False),
    Column("piece", BLOB, nullable=False),
    Column("ids", BLOB, nullable=False),
    Column("summary", BLOB, nullable=False),
    Column("state", BLOB),
)

# A run's events from `position` on: a row for each flush while it is live, then merged.
logs = Table(
    "logs",
    metadata,
    *_keys(),
    _number(),
    _number("position", BigInteger),
    Column("events", BLOB, nullable=False),
)

# The requests that wait in a thread's queue, whose order is in the thread's record. Also what a
# live run keeps for its next owner.
items = Table("items", metadata, *_keys(), _number(), Column("request", BLOB, nullable=False))

# A thread's files. `life` is the number of its first run, which a deletion moves on.
blobs = Table(
    "blobs",
    metadata,
    *_keys(),
    _number("life"),
    Column("hash", HASH, primary_key=True),
    _number("part"),
    Column("data", BLOB, nullable=False),
)
edits = Table(
    "edits", metadata, *_keys(), _number("life"), _number(), Column("data", BLOB, nullable=False)
)

# A row is written once all of the attachment's bytes are stored, in `blobs` or in a bucket.
attachments = Table(
    "attachments",
    metadata,
    *_keys(),
    _number("life"),
    Column("hash", HASH, primary_key=True),
    Column("size", Integer, nullable=False),
)

# Secrets that all instances share. The first instance to need one makes it.
signing_keys = Table(
    "signing_keys",
    metadata,
    Column("id", KEY, primary_key=True),
    Column("secret", LargeBinary, nullable=False),
)

# A thread was erased by this version of it. The row stays until all instances can have seen it.
deletions = Table("deletions", metadata, *_keys(), _number("version", BigInteger))

feedback_votes = Table(
    "feedback_votes",
    metadata,
    *_keys(),
    Column("message_key", KEY, primary_key=True),
    *_required(NAME, "app", "user_id"),
    *_required(Integer, "rating"),
    *_required(BigInteger, "updated_at"),
    *_required(BLOB, "vote"),
    Index("feedback_votes_by_time", "updated_at"),
)

# Days count from 1970. Each instance adds to one of a few slots, so that few wait for one row.
usage_totals = Table(
    "usage_totals",
    metadata,
    Column("user_key", KEY, primary_key=True),
    _number("day"),
    _number("slot"),
    *_required(NAME, "app", "user_id"),
    *_required(BigInteger, *Usage._fields),
    Index("usage_totals_by_day", "day"),
)

webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    *_keys(),
    Column("id", KEY, primary_key=True),
    Column("receiver", KEY, primary_key=True),
    *_required(BigInteger, "due_at"),
    *_required(Integer, "attempts"),
    *_required(BigInteger, "claim"),
    *_required(Boolean, "outlasts_thread"),
    *_required(BLOB, "webhook"),
    Index("webhook_deliveries_by_due", "receiver", "due_at"),
)

# The versions of threads that the search index has yet to take in, and who is to see to each.
search_backlog = Table(
    "search_backlog",
    metadata,
    *_keys(),
    _number("version", BigInteger),
    *_required(KEY, "instance"),
    *_required(BigInteger, "active_at"),
    Index("search_backlog_by_instance", "instance", "active_at"),
)

# The terms of each run of a thread's current branch, and as number 0 those of its title.
search_runs = Table("search_runs", metadata, *_keys(), _number(), *_required(BLOB, "terms"))

# A sieve of all those terms. A search reads a user's rows in order, and they are stored in it.
search_threads = Table(
    "search_threads",
    metadata,
    Column("user_key", KEY, primary_key=True),
    _number("active_at", BigInteger),
    Column("thread_key", KEY, primary_key=True),
    *_required(BigInteger, "revision"),
    *_required(KEY, "epoch", "title"),
    *_required(Integer, "tip"),
    *_required(BLOB, "sieve"),
    Index("search_threads_by_key", "user_key", "thread_key", unique=True),
)

# How far the indexing of threads that were stored without a backlog has come.
search_sweeps = Table(
    "search_sweeps", metadata, Column("id", KEY, primary_key=True), *_required(BLOB, "position")
)

instances = Table(
    "instances",
    metadata,
    Column("id", KEY, primary_key=True),
    Column("beat", BigInteger, nullable=False),
    Column("schema_version", Integer, nullable=False),
)
