"""Erases all that is kept of one user."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from threadkeep.commands.deletion import Deletion
from threadkeep.errors import Error, Reason
from threadkeep.files.access import Access
from threadkeep.model.keys import ThreadKey, digest
from threadkeep.store.database import Database, Unavailable
from threadkeep.store.overview import Overview
from threadkeep.store.paging import position_in, token_for
from threadkeep.store.usage import UsageTotals
from threadkeep.store.user_rows import drop_webhooks_and_votes
from threadkeep.tasks import for_each

_THREADS_AT_ONCE = 32
_MOST_IDS = 50_000
_PAUSE_SECONDS = 0.05
# With no thread done in this time, its owner is dead and not yet taken over, or a shard is down.
_PATIENCE_SECONDS = 60


class Erased(NamedTuple):
    memories: list[str]
    threads: int
    token: str


class UserErasure:
    def __init__(
        self,
        database: Database,
        deletion: Deletion,
        access: Access,
        drop_copies: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._database, self._overview = database, Overview(database)
        self._deletion, self._access, self._drop_copies = deletion, access, drop_copies

    async def erase(self, app: str, user_id: str, token: str) -> Erased:
        user_key, (after,) = digest(app, user_id), position_in(token, str) or ("",)
        memories: set[str] = set()
        erased: set[bytes] = set()

        async def delete(key: ThreadKey) -> None:
            try:
                memories.update(await self._deletion.delete(key, "", is_user_erased=True))
                erased.add(key.thread_key)
            except Error as error:
                if error.reason is not Reason.THREAD_NOT_FOUND:
                    raise

        # Until none is left, since the user may be making threads, and rows go in the background.
        fewest, stalled = float("inf"), 0.0
        while True:
            left = 0
            async for rows in self._overview.all_of(user_key):
                threads = [row.listed.thread for row in rows]
                memories.update(name for each in threads if each for name in each.former_memories)
                left += sum((each.unerased[1] if each.unerased else 0) for each in threads if each)
                keys = [
                    ThreadKey.of(app, user_id, r.listed.thread_id)
                    for r in rows
                    if r.listed.updated_at
                ]
                left += len(keys)
                await for_each(keys, delete, _THREADS_AT_ONCE)
            if not left:
                break
            stalled = stalled + _PAUSE_SECONDS if left == fewest else 0
            if stalled > _PATIENCE_SECONDS:
                raise Unavailable
            fewest = left
            await asyncio.sleep(_PAUSE_SECONDS)

        await drop_webhooks_and_votes(self._database, user_key)
        await UsageTotals(self._database).anonymise(app, user_id)
        await self._access.erase_workspace(app, user_id)
        await self._drop_copies(user_key)
        names = sorted(name for name in memories if name > after)
        is_cut = len(names) > _MOST_IDS
        return Erased(
            names[:_MOST_IDS], len(erased), token_for((names[_MOST_IDS - 1],)) if is_cut else ""
        )
