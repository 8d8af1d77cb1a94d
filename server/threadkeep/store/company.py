"""Whether a user's other threads may have changed their workspace, without reading them all."""

from sqlalchemy import bindparam, func, literal_column, select

from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.queries import bind
from threadkeep.store.tables import threads

_ANOTHER = select(threads.c.version).where(threads.c.thread_key != bindparam("thread")).limit(1)
_OF_USER = threads.c.user_key == bindparam("user")
_ACTIVE_SINCE = _ANOTHER.where(_OF_USER, threads.c.updated_at > bindparam("since")).with_hint(
    threads, "FORCE INDEX (threads_by_recency)", "mysql"
)
# A live thread has an owner, and few threads have one at any moment.
_ANY_LIVE = _ANOTHER.where(threads.c.owner > literal_column("''"), threads.c.live.is_not(None))
_LIVE = {
    "mysql": _ANY_LIVE.where(_OF_USER).with_hint(threads, "FORCE INDEX (threads_by_owner)"),
    # SQLite takes no hint from SQLAlchemy, but uses no index for a column inside a function.
    "sqlite": _ANY_LIVE.where(func.hex(threads.c.user_key) == func.hex(bindparam("user"))),
}


async def had_company(database: Database, key: ThreadKey, since: int) -> bool:
    """Whether another thread of the user has had a run, or moved files, since a time."""
    # In this order, a run that ends between the two is found by the second.
    return bool(
        await database.execute(_LIVE[database.kind], bind(key))
        or await database.execute(_ACTIVE_SINCE, bind(key, since=since))
    )
