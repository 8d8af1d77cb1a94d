"""Fills a page of threads from rows of which only some belong on it."""

from collections.abc import Awaitable, Callable, Sequence

from threadkeep.limits import METADATA_BYTES, PAGE_BYTES
from threadkeep.store.paging import Position
from threadkeep.store.queries import ListedThread

_MOST_ROWS = 256
# What a thread takes in a response: at most, and besides its record.
_LARGEST, _BESIDES = 2 * METADATA_BYTES + 4096, 2048


async def fill_page[Row, Kept](
    read: Callable[[int, Position | None], Awaitable[Sequence[Row]]],
    sift: Callable[[Sequence[Row]], Awaitable[Sequence[Kept | None]]],
    listed: Callable[[Row], tuple[ListedThread, Position]],
    size: int,
    before: Position | None,
) -> tuple[list[Kept], Position | None]:
    """The page, and where the next one begins. `sift` gives None for a row that does not belong."""
    page: list[Kept] = []
    room, most, last = PAGE_BYTES, size + 1, before
    while True:
        rows = await read(most, before)
        for start in range(0, len(rows), size + 1):
            some = rows[start : start + size + 1]
            for row, kept in zip(some, await sift(some), strict=True):
                thread, before = listed(row)
                if kept is not None:
                    room -= min(thread.size, _LARGEST) + _BESIDES
                    if len(page) == size or room < 0:
                        return page, last
                    page.append(kept)
                    last = before
        if len(rows) < most:
            return page, None
        most = max(most, min(most * 4, _MOST_ROWS))
