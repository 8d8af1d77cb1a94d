"""Reads votes. They are written with a change of their thread."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, select

from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.store import formats
from threadkeep.store.database import Database
from threadkeep.store.paging import Position, Whose, descending, of_whom, position_values
from threadkeep.store.queries import bind, of_thread
from threadkeep.store.tables import feedback_votes as votes

_AT_ONCE = 500
_ORDER = votes.c["updated_at", "user_key", "thread_key", "message_key"]
_OF_THREAD = select(votes.c.vote).where(of_thread(votes))
_OF_MESSAGES = _OF_THREAD.where(votes.c.message_key.in_(bindparam("messages", expanding=True)))


class ListedVote(NamedTuple):
    app: str
    user_id: str
    # None if it is damaged.
    vote: Vote | None
    position: Position


class Votes:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def on(self, key: ThreadKey, message_ids: Collection[str]) -> dict[str, Vote]:
        keys, found = [*map(digest, message_ids)], dict[str, Vote]()
        for start in range(0, len(keys), _AT_ONCE):
            values = bind(key, messages=keys[start : start + _AT_ONCE])
            rows = await self._execute(_OF_MESSAGES, values)
            found |= {vote.message_id: vote for (data,) in rows if (vote := _load(data))}
        return found

    async def of_thread(self, key: ThreadKey) -> list[Vote]:
        rows = await self._execute(_OF_THREAD, bind(key))
        return [vote for (data,) in rows if (vote := _load(data))]

    async def page(
        self, whose: Whose, rating: int, most: int, before: Position | None
    ) -> list[ListedVote]:
        """Newest first."""
        statement = _page(whose.columns, has_rating=bool(rating), is_first=before is None)
        values = whose.values | position_values(before) | {"rating": rating, "most": most}
        return [
            ListedVote(app.decode(), user_id.decode(), _load(data), tuple(position))
            for app, user_id, data, *position in await self._execute(statement, values)
        ]


def _load(data: bytes) -> Vote | None:
    with suppress(formats.Damaged):
        return formats.load(data, Vote)
    return None


@cache
def _page(whose: tuple[str, ...], *, has_rating: bool, is_first: bool) -> ClauseElement:
    page = select(*votes.c["app", "user_id", "vote"], *_ORDER).where(*of_whom(votes, whose))
    if has_rating:
        page = page.where(votes.c.rating == bindparam("rating"))
    return descending(page, list(_ORDER), is_first=is_first)
