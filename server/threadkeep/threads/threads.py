"""Reading threads, and changing them one version at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from typing import Protocol
from weakref import WeakValueDictionary

from msgspec.structs import replace

from threadkeep import clock, logs
from threadkeep.errors import Error, Reason
from threadkeep.model import transitions
from threadkeep.model.facts import Commit, QueueHeld, chores_of
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.store.blobs import BlobStore
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import Queries, RunColumn
from threadkeep.store.records import Change
from threadkeep.store.writer import Stale, Writer
from threadkeep.tasks import Tasks
from threadkeep.threads.index import Indexes
from threadkeep.threads.items import Items
from threadkeep.threads.older_attachments import OlderAttachments
from threadkeep.threads.reading import Reading
from threadkeep.threads.signals import Signal, Signals

_ATTEMPTS = 25
_DOUBT_SECONDS = 120


class Consumer(Protocol):
    """Has work to do after some commits, and notes it in them so that it outlives a crash."""

    def prepare(self, change: Change) -> None: ...

    def committed(self, change: Change) -> None: ...


class Unfinished(Error):
    """All that can be done with such a thread is to go on with its import, or to delete it."""

    def __init__(self, thread: Thread) -> None:
        message = "The thread's import is not finished. Run it again, or delete the thread."
        super().__init__(Reason.THREAD_BUSY, message)
        self.thread = thread


class Threads:
    def __init__(
        self,
        instance: str,
        queries: Queries,
        writer: Writer,
        blobs: BlobStore,
        require_app: Callable[[str], object],
    ) -> None:
        """`require_app` raises for an app that this instance does not serve."""
        self.instance = instance
        self.signals = Signals()
        self.tasks = Tasks()
        self.items = Items()
        self._listeners: Sequence[Callable[[Commit], None]] = ()
        self.consumers: list[Consumer] = []
        self._queries = queries
        self._writer, self._require_app = writer, require_app
        self._older = OlderAttachments(blobs, self.tasks)
        self._indexes = Indexes()
        self._locks: WeakValueDictionary[ThreadKey, asyncio.Lock] = WeakValueDictionary()
        self._doubt_until = 0.0

    def tell_commits_to(self, *listeners: Callable[[Commit], None]) -> None:
        """Each hears of this instance's commits, before the command that made one goes on."""
        self._listeners = listeners

    @property
    def is_in_doubt(self) -> bool:
        """Whether what this instance owns may differ from what it thinks, as after a lost reply."""
        return monotonic() < self._doubt_until

    def doubt(self, seconds: float = _DOUBT_SECONDS) -> None:
        self._doubt_until = max(self._doubt_until, monotonic() + seconds)

    async def read(
        self,
        key: ThreadKey,
        columns: tuple[RunColumn, ...] = (),
        most: int | None = None,
        *,
        best_effort: bool = True,
    ) -> Reading:
        """Read a thread, and in the same statement these columns of its newest runs."""
        is_detached = self._older.is_done(key)
        head = await self._queries.head(key, columns, most)
        if head.thread.importing:
            raise Unfinished(head.thread)
        is_older = head.thread.exists and not (is_detached or head.thread.is_detached)
        if is_older and (is_detached := await self._older.take_out(key, head)):
            head = await self._queries.head(key, columns, most)
        if not head.thread.is_detached and (is_detached or not head.thread.exists):
            head = head._replace(thread=replace(head.thread, is_detached=True))
        return Reading(self._queries, self._indexes, key, head, best_effort=best_effort)

    def lock(self, key: ThreadKey) -> asyncio.Lock:
        """Spares this instance's commands from racing each other. The version check decides."""
        return self._locks.setdefault(key, asyncio.Lock())

    @asynccontextmanager
    async def unlocked(self, reading: Reading) -> AsyncIterator[None]:
        """Within a command: let others by during slow work. Raises `Stale` if one made a change."""
        lock = self.lock(reading.key)
        lock.release()
        try:
            yield
        finally:
            await lock.acquire()
        if not await reading.is_current():
            raise Stale

    async def command[T](
        self,
        key: ThreadKey,
        act: Callable[[Reading], Awaitable[T]],
        columns: tuple[RunColumn, ...] = (),
        most: int | None = None,
    ) -> T:
        """Read and act, again if another instance got in between. It outlives its caller."""

        async def attempt() -> T:
            return await act(await self.read(key, columns, most))

        return await self.retrying(key, attempt)

    async def retrying[T](self, key: ThreadKey, attempt: Callable[[], Awaitable[T]]) -> T:
        """As `command`, for an attempt that does its own reading."""

        async def attempts() -> T:
            logs.bind(key)
            async with self.lock(key):
                for _ in range(_ATTEMPTS):
                    try:
                        return await attempt()
                    except Stale:
                        continue
            raise Error(
                Reason.THREAD_CHANGED, "Other requests keep changing the thread. Try again."
            )

        return await self.tasks.shield(attempts(), "command")

    async def change(
        self,
        key: ThreadKey,
        decide: Callable[[Reading], Awaitable[Change | None]],
        receipt: str = "",
    ) -> Thread:
        """Commit what `decide` returns, unless a change with this receipt has been made."""

        async def act(reading: Reading) -> Thread:
            thread = reading.thread
            if receipt in thread.receipts or (change := await decide(reading)) is None:
                return thread
            kept = replace(change.thread, receipts=thread.receipts)
            change.thread = transitions.with_receipts(kept, receipt)
            return await self.commit(change)

        return await self.command(key, act)

    async def commit(self, change: Change) -> Thread:
        """Store a change as the version after its thread's. Raises `Stale` or `Unavailable`."""
        if change.thread.phase == "held" and not change.thread.queue.was_held:
            change.facts.append(QueueHeld())
        change.thread = thread = transitions.next_version(change.thread, self.instance, clock.now())
        if thread.owner == self.instance and (thread.is_busy or thread.restoring):
            self._require_app(change.key.app)  # That work needs the app's agent and workspace.
        for consumer in self.consumers:
            consumer.prepare(change)
        try:
            await self._writer.commit(change)
        except Unavailable:
            self.doubt()
            raise
        commit = Commit(change.key, thread, [*change.facts, *chores_of(thread)])
        for listener in self._listeners:
            listener(commit)
        for consumer in self.consumers:
            consumer.committed(change)
        self.signals.announce(change.key, thread.version)
        return thread

    async def await_change(self, key: ThreadKey, thread: Thread) -> None:
        """Wait until there is a newer version than this, on whichever instance it is made."""
        with self.signals.watch(key) as signal:
            while (await self.reread(key, signal)).thread.version == thread.version:
                await signal.changed.wait()

    async def reread(self, key: ThreadKey, signal: Signal, *, best_effort: bool = True) -> Reading:
        if signal.error:
            raise signal.error
        signal.changed.clear()
        reading = await self.read(key, best_effort=best_effort)
        signal.version = max(signal.version, reading.thread.version)
        return reading
