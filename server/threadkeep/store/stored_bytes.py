"""How much a user has stored."""

from sqlalchemy import bindparam, func, select, union_all

from threadkeep.store.database import Database
from threadkeep.store.tables import attachments, threads

_STORED = union_all(
    *(
        select(func.sum(size)).where(size.table.c.user_key == bindparam("user"))
        for size in (threads.c.stored_bytes, attachments.c.size)
    )
)


async def stored_bytes(database: Database, user_key: bytes) -> int:
    """Reads a row for each of their threads and attachments."""
    return sum(int(size or 0) for (size,) in await database.execute(_STORED, {"user": user_key}))
