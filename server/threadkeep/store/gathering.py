"""Lookups that are asked for in one iteration of the event loop share a statement."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence

from threadkeep.store.database import Declined
from threadkeep.tasks import Tasks

_MOST_KEYS = 32


class Gathering[K: Hashable, V]:
    """None joins a statement that has been sent, so each sees all that was committed before it."""

    def __init__(self, read: Callable[[Sequence[K]], Awaitable[Mapping[K, V]]], tasks: Tasks):
        self._read, self._tasks = read, tasks
        self._asked: list[tuple[K, asyncio.Future[V | None]]] = []

    async def get(self, key: K) -> V | None:
        if len(self._asked) in (0, _MOST_KEYS):
            self._asked = []
            self._tasks.spawn(self._answer(self._asked), "lookup")
        found: asyncio.Future[V | None] = asyncio.Future()
        self._asked.append((key, found))
        return await found

    async def _answer(self, asked: list[tuple[K, asyncio.Future[V | None]]]) -> None:
        if asked is self._asked:
            self._asked = []
        try:
            await self._look_up(asked)
        finally:
            for _, found in asked:
                found.cancel()

    async def _look_up(self, asked: list[tuple[K, asyncio.Future[V | None]]]) -> None:
        try:
            values = await self._read([key for key, _ in asked])
        except Exception as error:
            if isinstance(error, Declined) and len(asked) > 1:  # Perhaps only for one key's shard.
                await asyncio.gather(*(self._look_up([each]) for each in asked))
                return
            for _, found in asked:
                if not found.done():
                    found.set_exception(error)
        else:
            for key, found in asked:
                if not found.done():
                    found.set_result(values.get(key))
