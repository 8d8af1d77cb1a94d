"""Core statements as SQL text and parameters.

The driver runs them directly: SQLAlchemy's own execution costs more than most of these queries.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Dialect
from sqlalchemy.sql.compiler import SQLCompiler

from threadkeep.limits import MIB

Rows = Sequence[tuple[Any, ...]]
# Parameters by name, or whole rows to insert.
Values = Mapping[str, Any] | Rows | None

_INSERT = re.compile(rb"(.*? VALUES )(\(.*?\))(.*)")
_LIST = re.compile(rb"\(__\[POSTCOMPILE_\w+\]\)")
# Vitess would answer a read with the rows of an equal one under way, from before a commit.
_SELECT, _UNSHARED = re.compile(rb"\ASELECT "), b"SELECT /*vt+ CONSOLIDATOR=disabled */ "
# Well below MySQL's packet limit, and quick to put together between two tokens.
PACKET_BYTES = MIB


class Query(NamedTuple):
    statement: ClauseElement
    values: Values = None

    def for_sqlite(self, dialect: Dialect) -> tuple[str, Rows]:
        """The SQL, and the parameters for each time that it is to run."""
        compiled = _compile(self.statement, dialect)
        if isinstance(self.values, Sequence):
            return compiled.string, self.values
        if compiled.post_compile_params:
            expanded = compiled.construct_expanded_state(self.values)
            return expanded.statement, [expanded.positional_parameters]
        named = compiled.construct_params(self.values)
        return compiled.string, [tuple(named[name] for name in compiled.positiontup or ())]

    def for_mysql(self, dialect: Dialect) -> Iterator[bytes]:
        """As statements with their parameters in place, and with many rows to an insert."""
        text, names, constants = _template(self.statement, dialect)
        if not isinstance(self.values, Sequence):
            named = {**constants, **(self.values or {})}
            yield text % _literals([named[name] for name in names])
            return
        start, template, end = _parts(text)
        group: list[bytes] = []
        size = 0
        for row in self.values:
            filled = template % _literals(row)
            if group and size + len(filled) > PACKET_BYTES:
                yield b"%b%b%b" % (start, b",".join(group), end)
                group, size = [], 0
            group.append(filled)
            size += len(filled)
        yield b"%b%b%b" % (start, b",".join(group), end)


@lru_cache(1024)
def _compile(statement: ClauseElement, dialect: Dialect) -> SQLCompiler:
    return cast(SQLCompiler, statement.compile(dialect=dialect))


@lru_cache(1024)
def _template(
    statement: ClauseElement, dialect: Dialect
) -> tuple[bytes, Sequence[str], Mapping[str, Any]]:
    """The SQL with a `%s` for each parameter, their names, and those that it has values for."""
    compiled = _compile(statement, dialect)
    text = _LIST.sub(b"%s", _SELECT.sub(_UNSHARED, compiled.string.encode()))
    constants = {
        name: b.effective_value for b, name in compiled.bind_names.items() if not b.required
    }
    return text, compiled.positiontup or (), constants


@lru_cache
def _parts(insert: bytes) -> tuple[bytes, ...]:
    match = _INSERT.fullmatch(insert)
    assert match, "only an insert takes several rows"
    return match.groups()


def _literals(values: Iterable[Any]) -> tuple[bytes, ...]:
    """No column is text. The driver would escape bytes one by one, and hold up the loop."""
    literals = []
    for value in values:
        if isinstance(value, bytes):
            literals.append(b"_binary'%b'" % value.replace(b"\\", b"\\\\").replace(b"'", b"\\'"))
        elif isinstance(value, (tuple, list, range)):  # What IN takes, or one of its tuples.
            literals.append(b"(%b)" % b",".join(_literals(value or [None])))
        else:
            literals.append(b"NULL" if value is None else b"%d" % value)
    return tuple(literals)
