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


class Lost(Exception):
    """The database cannot be reached, or a commit may or may not have taken effect."""


class Link(Protocol):
    """It connects when it has to. Any failure, a cancellation too, ends its transaction."""

    async def run(self, queries: Sequence[Query], *, commit: bool = False) -> Rows:
        """The rows of the last query. Raises `Refused` or `Lost`."""

    async def ping(self) -> None: ...

    async def close(self) -> None: ...
