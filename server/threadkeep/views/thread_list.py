"""Keeps clients in step with their users' lists of threads."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from itertools import batched, islice
from typing import NamedTuple

from threadkeep import clock
from threadkeep.auth.caller import Caller
from threadkeep.errors import Error, lapsed, shutting_down
from threadkeep.model.facts import Commit
from threadkeep.store.database import Database, Unavailable
from threadkeep.store.overview import Overview
from threadkeep.store.queries import ListedThread
from threadkeep.store.shards import Shard
from threadkeep.views.selection import Selection
from threadkeep.views.threads import ThreadReader

POLL_SECONDS = 0.5
# A commit may take effect this long after the time that it notes, or a clock may be this far out.
_LATE_MILLISECONDS = 12_000
_GATHER_SECONDS = 0.05
# With the largest metadata, this many threads fit one response.
_AT_ONCE = 64
# A watcher that has heard of more threads starts over, so that its memory stays small.
_MOST_KNOWN = 2000
_USERS_AT_ONCE, _MOST_CHANGES = 2000, 5000


class ListUpdate(NamedTuple):
    threads: Sequence[ListedThread]
    deleted: Sequence[str] = ()
    # Set if it starts over: the token of the page after these.
    token: str | None = None


class _Watcher:
    def __init__(self) -> None:
        # By thread key: the newest version heard of, and those that have yet to be told.
        self.versions: dict[bytes, int] = {}
        self.changed: set[bytes] = set()
        self.woken = asyncio.Event()
        self.error: Error | None = None

    def hear(self, thread_key: bytes, version: int) -> None:
        if version > self.versions.get(thread_key, 0):
            if len(self.changed) < _MOST_KNOWN:  # Or else it starts over anyway.
                self.versions[thread_key] = version
                self.changed.add(thread_key)
            self.woken.set()

    def dismiss(self, error: Error) -> None:
        self.error = error
        self.woken.set()


class ThreadLists:
    """One poller for each shard, whose queries do not depend on the number of watchers."""

    def __init__(self, database: Database, reader: ThreadReader) -> None:
        self._overview, self._reader = Overview(database), reader
        self._watchers: dict[bytes, set[_Watcher]] = {}
        self._is_closing = False

    async def watch(self, caller: Caller, size: int) -> AsyncGenerator[ListUpdate]:
        if self._is_closing:
            raise shutting_down()
        watcher, user_key, timer = _Watcher(), caller.user_key, None
        if caller.expires_at:  # This stream never ends, so it must not outlast its credential.
            delay = caller.expires_at - time.time()
            timer = asyncio.get_running_loop().call_later(delay, watcher.dismiss, lapsed())
        self._watchers.setdefault(user_key, set()).add(watcher)
        try:
            while True:
                update = await self._start_over(watcher, caller, size)
                # A deleted thread's row has no id, so it is known only by what has been told.
                names = {each.thread_key: each.thread_id for each in update.threads}
                yield update
                del update
                while next_update := await self._next(watcher, user_key, names):
                    yield next_update
        finally:
            if timer:
                timer.cancel()
            self._watchers[user_key].remove(watcher)
            if not self._watchers[user_key]:
                del self._watchers[user_key]

    def hear(self, commit: Commit) -> None:
        for watcher in self._watchers.get(commit.key.user_key, ()):
            watcher.hear(commit.key.thread_key, commit.thread.version)

    def dismiss_all(self) -> None:
        self._is_closing = True
        for watchers in self._watchers.values():
            for watcher in watchers:
                watcher.dismiss(shutting_down())

    async def poll_forever(self, shard: Shard) -> None:
        """Hear of other instances' commits."""
        polled_at = clock.now()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            now, users = clock.now(), [user for user in self._watchers if user in shard]
            with suppress(Unavailable):
                for some in batched(users, _USERS_AT_ONCE, strict=False):
                    since = polled_at - _LATE_MILLISECONDS
                    rows = await self._overview.changed_since(since, some, _MOST_CHANGES)
                    for user_key, thread_key, version in rows:
                        for watcher in self._watchers.get(user_key, ()):
                            watcher.hear(thread_key, version)
                polled_at = now

    async def _start_over(self, watcher: _Watcher, caller: Caller, size: int) -> ListUpdate:
        watcher.changed.clear()
        # The page has these changes, which the poller is yet to find.
        since = clock.now() - 2 * _LATE_MILLISECONDS
        recent = await self._overview.changed_since(since, [caller.user_key], _MOST_CHANGES)
        watcher.versions = {thread_key: version for _, thread_key, version in recent}
        threads, token = await self._reader.page(caller, Selection(is_archived=False), size, "")
        return ListUpdate(threads, token=token)

    async def _next(
        self, watcher: _Watcher, user_key: bytes, names: dict[bytes, str]
    ) -> ListUpdate | None:
        """None if only starting over can tell what has happened."""
        while True:
            while not (watcher.changed or watcher.error):
                watcher.woken.clear()
                await watcher.woken.wait()
                await asyncio.sleep(_GATHER_SECONDS)
            if watcher.error:
                raise watcher.error
            if len(names) + len(watcher.changed) >= _MOST_KNOWN:
                return None
            keys = set(islice(watcher.changed, _AT_ONCE))
            watcher.changed -= keys
            rows = [each.listed for each in await self._overview.some_of(user_key, keys)]
            threads = [each for each in rows if each.updated_at]
            gone = [each.thread_key for each in rows if not each.updated_at]
            if not names.keys() >= set(gone):
                return None
            deleted = [name for key in gone if (name := names[key])]
            names |= dict.fromkeys(gone, "") | {each.thread_key: each.thread_id for each in threads}
            if threads or deleted:
                return ListUpdate(threads, deleted)
