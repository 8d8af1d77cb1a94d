"""Reads the usage totals, which each run's ending adds to, and makes a user's anonymous."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, bindparam, delete, func, select

from threadkeep.model.keys import digest
from threadkeep.model.usage import Usage
from threadkeep.store.database import Database
from threadkeep.store.paging import Position, Whose, ascending, of_whom, position_values
from threadkeep.store.sql import Query
from threadkeep.store.tables import usage_totals as totals
from threadkeep.store.writes import ADD_USAGE

_COUNTS = [totals.c[name] for name in Usage._fields]
_OF_USER = totals.c.user_key == bindparam("user")
_LOCK = select(totals.c.day, totals.c.slot, *_COUNTS).where(_OF_USER).with_for_update()
_DELETE = delete(totals).where(_OF_USER)


class Total(NamedTuple):
    # The values of the columns that it is grouped by.
    group: Position
    usage: Usage


class UsageTotals:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(
        self, whose: Whose, days: range, groups: Sequence[str], most: int, after: Position | None
    ) -> list[Total]:
        """With no `groups`, the one sum of all."""
        statement = _sums(whose.columns, tuple(groups), is_first=after is None)
        values: dict[str, Any] = {"first": days.start, "last": days.stop - 1, "most": most}
        rows = await self._database.execute(
            statement, values | whose.values | position_values(after)
        )
        return [
            Total(row[: len(groups)], Usage(*(int(count or 0) for count in row[len(groups) :])))
            for row in rows
        ]

    async def anonymise(self, app: str, user_id: str) -> None:
        database, user_key = self._database, digest(app, user_id)
        # A key on the same shard, so that one transaction can move the counts.
        nobody = database.shard_of(user_key).first[:8] + digest(app)[:8]
        async with database.transaction(user_key) as link:
            rows = [
                (nobody, day, slot, app.encode(), b"", *counts)
                for day, slot, *counts in await link.run([Query(_LOCK, {"user": user_key})])
            ]
            moves = [Query(ADD_USAGE[database.kind], sorted(rows))] if rows else []
            await link.run([*moves, Query(_DELETE, {"user": user_key})], commit=True)


@cache
def _sums(whose: tuple[str, ...], groups: tuple[str, ...], *, is_first: bool) -> ClauseElement:
    order = [totals.c[name] for name in groups]
    sums = select(*order, *map(func.sum, _COUNTS)).where(
        *of_whom(totals, whose), totals.c.day.between(bindparam("first"), bindparam("last"))
    )
    return ascending(sums.group_by(*order), order, is_first=is_first) if order else sums
