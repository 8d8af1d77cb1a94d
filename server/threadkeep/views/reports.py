"""What an operator reads across users: threads, live runs, votes and usage."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from threadkeep.errors import invalid
from threadkeep.model.usage import Usage
from threadkeep.store.database import Database
from threadkeep.store.feedback import ListedVote, Votes
from threadkeep.store.overview import Overview, UserThread
from threadkeep.store.paging import Whose, position_in, token_for
from threadkeep.store.usage import Total, UsageTotals
from threadkeep.views.selection import Selection
from threadkeep.views.thread_pages import fill_page

_FIRST_DAY = date(1970, 1, 1)
_GROUPS = {"day": int, "app": bytes, "user_id": bytes}


class UsageRow(NamedTuple):
    # The values of those of `day`, `app` and `user_id` that it is grouped by.
    group: dict[str, str]
    usage: Usage


class Reports:
    def __init__(self, database: Database) -> None:
        self._overview, self._votes = Overview(database), Votes(database)
        self._usage = UsageTotals(database)

    async def threads(
        self, whose: Whose, selection: Selection, size: int, token: str
    ) -> tuple[list[UserThread], str]:
        async def sift(rows: Sequence[UserThread]) -> list[UserThread | None]:
            return [row if selection.has(row.listed.thread) else None for row in rows]

        read = partial(self._overview.by_change, whose, selection.needle)
        before = position_in(token, int, bytes, bytes)
        page, last = await fill_page(
            read, sift, lambda row: (row.listed, row.position), size, before
        )
        return page, token_for(last)

    async def live_runs(self, whose: Whose, size: int, token: str) -> tuple[list[UserThread], str]:
        rows = await self._overview.live(whose, size + 1, position_in(token, bytes, bytes))
        return rows[:size], token_for(rows[size - 1].position) if len(rows) > size else ""

    async def feedback(
        self, whose: Whose, rating: int, size: int, token: str
    ) -> tuple[list[ListedVote], str]:
        before = position_in(token, int, bytes, bytes, bytes)
        rows = await self._votes.page(whose, rating, size + 1, before)
        return rows[:size], token_for(rows[size - 1].position) if len(rows) > size else ""

    async def usage(
        self, whose: Whose, first: str, last: str, by: Sequence[str], size: int, token: str
    ) -> tuple[list[UsageRow], str, Usage | None]:
        """A page, the token for the next, and with the first page the sum of all."""
        days = range(_day(first, "first_day", date.min), _day(last, "last_day", date.max) + 1)
        groups = [name for name in _GROUPS if name in by or (name == "app" and "user_id" in by)]
        after = position_in(token, *(_GROUPS[name] for name in groups))
        rows = await self._usage.page(whose, days, groups, size + 1, after)
        total = None if token else (await self._usage.page(whose, days, (), 1, None))[0].usage
        token = token_for(rows[size - 1].group) if len(rows) > size else ""
        return [_named(groups, row) for row in rows[:size]], token, total


def _day(text: str, field: str, default: date) -> int:
    try:
        return ((date.fromisoformat(text) if text else default) - _FIRST_DAY).days
    except ValueError:
        raise invalid(field, "expected a day, such as 2027-01-31") from None


def _named(groups: Sequence[str], total: Total) -> UsageRow:
    group = {
        name: str(_FIRST_DAY + timedelta(value)) if name == "day" else value.decode()
        for name, value in zip(groups, total.group, strict=True)
    }
    return UsageRow(group, total.usage)
