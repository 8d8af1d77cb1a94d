"""One stream that keeps a client in step with all that happens to a thread."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from dataclasses import dataclass

from threadkeep.errors import lapsed
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.runs.feed import Moved
from threadkeep.store.writer import Stale
from threadkeep.threads.items import Queued
from threadkeep.threads.reading import Reading
from threadkeep.threads.signals import Signal
from threadkeep.threads.threads import Threads
from threadkeep.views.history import History
from threadkeep.views.parts import Deleted
from threadkeep.views.view import Frame, View
from threadkeep.views.viewer import Viewer

# The most of a history that an idle watcher may keep in memory.
_KEPT_BYTES = 4096


@dataclass(frozen=True)
class Update:
    thread: Thread
    # None if the items are as in the last update.
    queue: list[Queued] | None


class Watch:
    """Tells the thread as it stands, waits for its head to move, and tells what is new."""

    def __init__(self, threads: Threads, history: History, key: ThreadKey, view: View) -> None:
        self._threads, self._history = threads, history
        self._key, self._viewer = key, Viewer(view)
        self._latest: Thread | None = None
        # The head and the count of its moves, as of the last messages told.
        self._told = (-1, -1)

    async def updates(
        self, cursor: Cursor | None, expires_at: float | None
    ) -> AsyncGenerator[Frame | Update]:
        viewer = self._viewer
        with self._threads.signals.watch(self._key) as signal, ExitStack() as stack:
            if expires_at:  # This stream never ends, so it must not outlast its credential.
                loop = asyncio.get_running_loop()
                stack.callback(
                    loop.call_later(expires_at - time.time(), signal.dismiss, lapsed()).cancel
                )
            signal.on_change = viewer.wake
            reading = await self._history.read(self._key, viewer.view, cursor)
            signal.version = max(signal.version, reading.thread.version)
            while True:
                async with aclosing(self._catch_up(reading, cursor, signal)) as updates:
                    del reading  # Idle watchers are many, so none keeps what it has read.
                    async for update in updates:
                        yield update
                if self._latest and (self._latest.head, self._latest.moves) == self._told:
                    await signal.changed.wait()
                reading = await self._reread(signal)
                cursor = viewer.cursor if reading.thread.moves == self._told[1] else None

    async def _catch_up(
        self, reading: Reading, cursor: Cursor | None, signal: Signal
    ) -> AsyncGenerator[Frame | Update]:
        thread = reading.thread
        if self._latest is None or self._latest.version != thread.version:
            yield await self._update(reading, signal)
        if (thread.head, thread.moves) == self._told:
            return
        self._told = (thread.head, thread.moves)
        told = None
        try:
            async with aclosing(self._history.tell(reading, self._viewer, cursor)) as frames:
                async for frame in frames:
                    if frame.events:
                        yield (told := frame)
                    while signal.changed.is_set():
                        yield await self._update(await self._reread(signal), signal)
        except Deleted:
            pass  # A fresh snapshot follows, as after any deletion.
        except Moved:
            self._told = (-1, thread.moves)
        if told and sum(map(len, told.events)) > _KEPT_BYTES:
            # Each layer down to the socket holds on to the last thing that it passed on.
            yield Frame([])

    async def _reread(self, signal: Signal) -> Reading:
        return await self._threads.reread(
            self._key, signal, best_effort=self._viewer.view.options.best_effort
        )

    async def _update(self, reading: Reading, signal: Signal) -> Update:
        known = None if self._latest is None else list(self._latest.queue.items)
        while True:
            self._latest = thread = reading.thread
            if known == list(thread.queue.items):
                return Update(thread, None)
            try:
                return Update(
                    thread, await self._threads.items.read(reading, self._viewer.view.policy)
                )
            except Stale:
                reading = await self._reread(signal)
