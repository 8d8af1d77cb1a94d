"""Core statements as SQL text and parameters.

The driver runs them directly: SQLAlchemy's own execution costs more than most of these queries.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Dialect
from sqlalchemy.sql.compiler import SQLCompiler

from threadkeep.limits import MIB

Rows = Sequence[tuple[Any, ...]]
# Parameters by name, or whole rows to insert.
Values = Mapping[str, Any] | Rows | None

_INSERT = re.compile(rb"(.*? VALUES )(\(.*?\))(.*)")
# Vitess would answer a read with the rows of an equal one under way, from before a commit.
_SELECT, _UNSHARED = re.compile(rb"\ASELECT "), b"SELECT /*vt+ CONSOLIDATOR=disabled */ "
# Well below MySQL's packet limit, and quick to put together between two tokens.
PACKET_BYTES = MIB


class Step(NamedTuple):
    statement: ClauseElement
    values: Values = None

    def bound(self, dialect: Dialect) -> tuple[str, Rows]:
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
        text, rows = self.bound(dialect)
        if len(rows) == 1:
            yield _SELECT.sub(_UNSHARED, text.encode()) % tuple(map(_literal, rows[0]))
            return
        start, template, end = _parts(text)
        group: list[bytes] = []
        size = 0
        for row in rows:
            filled = template % tuple(map(_literal, row))
            if group and size + len(filled) > PACKET_BYTES:
                yield b"%b%b%b" % (start, b",".join(group), end)
                group, size = [], 0
            group.append(filled)
            size += len(filled)
        yield b"%b%b%b" % (start, b",".join(group), end)


@lru_cache(1024)
def _compile(statement: ClauseElement, dialect: Dialect) -> SQLCompiler:
    return cast(SQLCompiler, statement.compile(dialect=dialect))


@lru_cache
def _parts(insert: str) -> tuple[bytes, ...]:
    match = _INSERT.fullmatch(insert.encode())
    assert match, "only an insert takes several rows"
    return match.groups()


def _literal(value: bytes | int | None) -> bytes:
    """No column is text. The driver would escape bytes one by one, and hold up the loop."""
    if isinstance(value, bytes):
        return b"_binary'%b'" % value.replace(b"\\", b"\\\\").replace(b"'", b"\\'")
    return b"NULL" if value is None else b"%d" % value
