"""Core statements as SQL text and parameters.

The driver runs them directly: SQLAlchemy's own execution costs more than most of these queries.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, ColumnElement, Dialect, Table, and_, bindparam
from sqlalchemy.sql.compiler import SQLCompiler

Rows = Sequence[tuple[Any, ...]]
# Parameters by name, or whole rows to insert.
Values = Mapping[str, Any] | Rows | None


class Query(NamedTuple):
    statement: ClauseElement
    values: Values = None

    def compile(self, dialect: Dialect) -> tuple[str, Rows]:
        """The SQL, and the parameters for each time that it is to run."""
        compiled = _compile(self.statement, dialect)
        if isinstance(self.values, Sequence):
            return compiled.string, self.values
        expanded = compiled.construct_expanded_state(self.values)
        return expanded.statement, [expanded.positional_parameters]


def of_thread(table: Table, suffix: str = "") -> ColumnElement[bool]:
    return and_(
        table.c.user_key == bindparam(f"user{suffix}"),
        table.c.thread_key == bindparam(f"thread{suffix}"),
    )


@lru_cache(1024)
def _compile(statement: ClauseElement, dialect: Dialect) -> SQLCompiler:
    return cast(SQLCompiler, statement.compile(dialect=dialect))
