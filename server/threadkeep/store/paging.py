"""What the listings across users share: whose rows they are about, and where a page begins."""

import base64
from collections.abc import Callable, Sequence
from operator import gt, lt
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Select, Table, and_, bindparam, or_

from threadkeep.errors import invalid
from threadkeep.model.keys import digest

# The values that a listing is ordered by, in the last row that has been seen.
Position = tuple[Any, ...]
Columns = Sequence[ColumnElement[Any]]


class Whose(NamedTuple):
    """An empty name stands for all."""

    app: str = ""
    user_id: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        if self.app and self.user_id:
            return ("user_key",)
        return tuple(name for name in self._fields if getattr(self, name))

    @property
    def values(self) -> dict[str, Any]:
        if self.app and self.user_id:
            return {"user": digest(*self)}
        return {"app": self.app.encode(), "user_id": self.user_id.encode()}


def of_whom(table: Table, columns: Sequence[str]) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(name.removesuffix("_key")) for name in columns]


def position_values(position: Position | None) -> dict[str, Any]:
    return {f"position{at}": value for at, value in enumerate(position or ())}


def ascending[S: Select[*tuple[Any, ...]]](rows: S, order: Columns, *, is_first: bool) -> S:
    """The `most` rows after a position."""
    page = rows.order_by(*order).limit(bindparam("most"))
    return page if is_first else page.where(order[0] >= bindparam("position0"), _beyond(order, gt))


def descending[S: Select[*tuple[Any, ...]]](rows: S, order: Columns, *, is_first: bool) -> S:
    """The `most` rows before a position."""
    page = rows.order_by(*(column.desc() for column in order)).limit(bindparam("most"))
    return page if is_first else page.where(order[0] <= bindparam("position0"), _beyond(order, lt))


def token_for(position: Position | None) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(position)).decode() if position else ""


def position_in(token: str, *kinds: type) -> Position | None:
    if not token:
        return None
    try:
        position = tuple(msgspec.msgpack.decode(base64.urlsafe_b64decode(token), type=list))
    except ValueError, RecursionError:
        position = ()
    is_huge = any(isinstance(value, int) and abs(value) >= 2**63 for value in position)
    if tuple(map(type, position)) != kinds or is_huge:
        raise invalid("page_token", "not one that this service gave out")
    return position


def _beyond(order: Columns, compare: Callable[..., Any], at: int = 0) -> ColumnElement[bool]:
    """Spelt out, as MySQL uses no index to compare one row of values with another."""
    column, value = order[at], bindparam(f"position{at}", type_=order[at].type)
    further: ColumnElement[bool] = compare(column, value)
    if at + 1 == len(order):
        return further
    return or_(further, and_(column == value, _beyond(order, compare, at + 1)))
