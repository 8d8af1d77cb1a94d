"""Clears deleted rows out of SQLite's files.

`secure_delete` overwrites a row with zeros, but its pages stay in the write-ahead log as they were.
It also misses the scraps that a row leaves in one page when it is moved to another, which only a
rewrite of the whole file removes. Each function blocks, and raises `sqlite3.Error` if it fails.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from threadkeep.limits import MIB

# A rewrite holds up every write, so only a file that takes about a second gets one each time.
REWRITTEN_BYTES = 64 * MIB
# Writers queue behind a wait for a reader, such as a backup. It is better to come again.
_PATIENCE_SECONDS = 0.25


def scrub(path: Path) -> None:
    with _connected(path) as connection:
        _empty_log(connection)  # First, as a rewrite would only add to a log that must be kept.
        if path.stat().st_size <= REWRITTEN_BYTES:
            connection.execute("VACUUM")
            _empty_log(connection)


def scrub_once(path: Path) -> None:
    """Earlier releases deleted rows without overwriting them, and left `user_version` at 0."""
    with _connected(path) as connection:
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            connection.execute("VACUUM")
            _empty_log(connection)
            connection.execute("PRAGMA user_version = 1")


def _empty_log(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The bulk, with no lock on writers.
    [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        raise sqlite3.OperationalError("another connection is using the write-ahead log")


def _connected(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None))
