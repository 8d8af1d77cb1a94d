"""A user's rows that may outlast the deletion of their threads."""

from sqlalchemy import bindparam, delete

from threadkeep.store.database import Database
from threadkeep.store.tables import feedback_votes, webhook_deliveries

# Votes do if an instance of an earlier version, which knew of none, deleted the thread.
_DROPS = [
    delete(table).where(table.c.user_key == bindparam("user"))
    for table in (webhook_deliveries, feedback_votes)
]


async def drop_webhooks_and_votes(database: Database, user_key: bytes) -> None:
    for statement in _DROPS:
        await database.execute(statement, {"user": user_key})
