"""Loads the columns of a thread's runs, a window of bytes at a time."""

from collections.abc import AsyncGenerator, Collection, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from threadkeep.model.keys import ThreadKey
from threadkeep.store.queries import Queries
from threadkeep.store.run_reads import WINDOW_BYTES, WINDOW_RUNS, Cell, RunColumn

Window = dict[int, bytes | None]

_KEPT_BYTES = WINDOW_BYTES
_NO_ROW = b"?"  # Reads as damaged, where NULL would mean that there is nothing to store.


class Cells:
    """Besides what it starts with, it keeps one window's worth. Of the rest it keeps the length."""

    def __init__(
        self, queries: Queries, key: ThreadKey, known: dict[RunColumn, dict[int, Cell]]
    ) -> None:
        self._queries, self._key, self._known = queries, key, known
        self._room = _KEPT_BYTES

    async def windows(
        self, column: RunColumn, numbers: Iterable[int], stride: int = WINDOW_RUNS
    ) -> AsyncGenerator[Window]:
        """In the order given. It looks `stride` runs ahead at first, and then ever further."""
        known = self._known.setdefault(column, {})
        for is_known, group in groupby(numbers, known.__contains__):
            while batch := list(islice(group, stride)):
                if is_known:
                    cells = {number: known[number] for number in batch}
                else:
                    cells = await self._fetch(column, batch, is_bounded=True)
                stride = min(stride * 2, WINDOW_RUNS)
                for window, large in _windows(cells):
                    if large:
                        window |= await self._fetch(column, large, is_bounded=False)
                    yield window  # type: ignore[misc]  # No length is left in it.
                    window.clear()

    async def _fetch(
        self, column: RunColumn, numbers: Sequence[int], *, is_bounded: bool
    ) -> dict[int, Cell]:
        found = await self._queries.runs(self._key, column, numbers, is_bounded=is_bounded)
        cells, known = {n: found.get(n, _NO_ROW) for n in numbers}, self._known[column]
        for number, cell in cells.items():
            if isinstance(cell, bytes):
                if len(cell) > self._room:
                    cell = len(cell)
                else:
                    self._room -= len(cell)
            known[number] = cell
        return cells


def _windows(cells: dict[int, Cell]) -> Iterator[tuple[dict[int, Cell], list[int]]]:
    """Each window, and those of its runs whose values have yet to be read."""
    values: Collection[Any] = cells.values()
    if {*map(type, values)} == {bytes} and sum(map(len, values)) <= WINDOW_BYTES:
        yield cells, []  # As for most threads.
        return
    window: dict[int, Cell] = {}
    large: list[int] = []
    total = 0
    for number, cell in cells.items():
        size = cell if isinstance(cell, int) else len(cell or b"")
        if (total := total + size) > WINDOW_BYTES and window:
            yield window, large
            window, large, total = {}, [], size
        window[number] = cell
        if isinstance(cell, int):
            large.append(number)
    yield window, large
