"""What the store needs of one connection to a database."""

from collections.abc import Sequence
from typing import Protocol

from threadkeep.store.sql import Query, Rows

TIMEOUT = 10
PING_SECONDS = 2


class Refused(Exception):
    """A statement was refused, and nothing of its transaction took effect."""

    def __init__(self, cause: Exception, *, is_conflict: bool, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.is_conflict, self.may_pass = is_conflict, may_pass


class Locked(Refused):
    """Another transaction holds a row that this one needs."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause, is_conflict=False, may_pass=True)


class Oversized(Refused):
    """A value is larger than the database takes, which is `limit` bytes."""

    def __init__(self, limit: int) -> None:
        super().__init__(ValueError(f"a value is over {limit} bytes"), is_conflict=False)
        self.limit = limit


class Lost(Exception):
    """The database cannot be reached, or a commit may or may not have taken effect."""


class Link(Protocol):
    """It connects when it has to. Any failure, a cancellation too, ends its transaction."""

    async def run(self, queries: Sequence[Query], *, commit: bool = False) -> Rows:
        """The rows of the last query. Raises `Refused` or `Lost`."""

    async def ping(self) -> None:
        """Have a connection ready, if the database can be reached."""

    async def close(self) -> None: ...
