"""Tells a shard that takes no writes from one write that it does not take."""

import asyncio
import logging
import secrets
from typing import Any

from sqlalchemy import Table, delete, insert

from threadkeep.store.link import Link, Lost, Refused
from threadkeep.store.queries import of_thread
from threadkeep.store.sql import Query
from threadkeep.store.tables import items, logs, runs, threads

logger = logging.getLogger(__name__)

_SECONDS = 3
_STATEMENTS = [
    (table, insert(table), delete(table).where(of_thread(table)))
    for table in (threads, runs, logs, items)
]


async def can_write(link: Link, user_key: bytes, *first: Query) -> bool:
    """Whether a transaction commits that adds the rows of a thread, and removes them again."""
    key, queries = {"user": user_key, "thread": secrets.token_bytes(16)}, [*first]
    for table, adding, removing in _STATEMENTS:
        queries += [Query(adding, [(*key.values(), *_blanks(table)[2:])]), Query(removing, key)]
    try:
        async with asyncio.timeout(_SECONDS):
            await link.run(queries, commit=True)
    except (Refused, Lost, TimeoutError) as error:
        logger.debug("a trial write failed: %r", error)
        return False
    return True


def _blanks(table: Table) -> list[Any]:
    return [None if column.nullable else column.type.python_type() for column in table.c]
