"""Reading threads, changing them one version at a time, and hearing of their changes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from threadkeep import clock, logs
from threadkeep.errors import Error, Reason
from threadkeep.store.database import Unavailable
from threadkeep.store.queries import Queries, RunColumn
from threadkeep.store.records import Change, Thread, ThreadKey, digest
from threadkeep.store.writer import Stale, Writer
from threadkeep.tasks import Tasks
from threadkeep.threads.index import Indexes
from threadkeep.threads.reading import Reading

T = TypeVar("T")

_ATTEMPTS = 25
_RECEIPTS = 64
_DOUBT_SECONDS = 120


class Signal:
    """Set whenever a thread has a version newer than the one last read through it."""

    def __init__(self) -> None:
        self.version = -1
        self.changed = asyncio.Event()
        self.on_change: Callable[[], None] = lambda: None
        self.error: Error | None = None

    def dismiss(self, error: Error) -> None:
        self.error = error
        self.hear(self.version + 1)

    def hear(self, version: int) -> None:
        if version > self.version:
            self.version = version
            self.changed.set()
            self.on_change()


class Threads:
    def __init__(self, instance: str, queries: Queries, writer: Writer) -> None:
        self.instance = instance
        self.signals: dict[ThreadKey, set[Signal]] = {}
        self.on_commit: list[Callable[[Change], None]] = []
        self.tasks = Tasks()
        self.is_closing = False
        self._queries = queries
        self._writer = writer
        self._indexes = Indexes()
        self._locks: WeakValueDictionary[ThreadKey, asyncio.Lock] = WeakValueDictionary()
        self._doubt_until = 0.0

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
        head = await self._queries.head(key, columns, most)
        return Reading(self._queries, self._indexes, key, head, best_effort=best_effort)

    def lock(self, key: ThreadKey) -> asyncio.Lock:
        """Spares this instance's commands from racing each other. The version check decides."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def command(
        self,
        key: ThreadKey,
        act: Callable[[Reading], Awaitable[T]],
        columns: tuple[RunColumn, ...] = (),
        most: int | None = None,
    ) -> T:
        """Read and act, again if another instance got in between. It outlives its caller."""

        async def attempt() -> T:
            logs.bind(key)
            async with self.lock(key):
                for _ in range(_ATTEMPTS):
                    try:
                        return await act(await self.read(key, columns, most))
                    except Stale:
                        continue
            raise Error(
                Reason.THREAD_CHANGED, "Other requests keep changing the thread. Try again."
            )

        return await self.tasks.shield(attempt(), "command")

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
            change.thread = with_receipts(replace(change.thread, receipts=thread.receipts), receipt)
            return await self.commit(change)

        return await self.command(key, act)

    async def commit(self, change: Change) -> Thread:
        """Store a change as the version after its thread's. Raises `Stale` or `Unavailable`."""
        thread = change.thread
        owner = (thread.owner or self.instance) if thread.needs_owner else None
        change.thread = thread = replace(
            thread, version=thread.version + 1, owner=owner, changed_at=clock.now()
        )
        try:
            await self._writer.commit(change)
        except Unavailable:
            self.doubt()
            raise
        for listener in self.on_commit:
            listener(change)
        self.announce(change.key, thread.version)
        return thread

    def announce(self, key: ThreadKey, version: int) -> None:
        for signal in self.signals.get(key, ()):
            signal.hear(version)

    def dismiss_watchers(self) -> None:
        self.is_closing = True
        for signals in self.signals.values():
            for signal in signals:
                signal.dismiss(shutting_down())

    @contextmanager
    def signal(self, key: ThreadKey) -> Iterator[Signal]:
        if self.is_closing:
            raise shutting_down()
        signal = Signal()
        self.signals.setdefault(key, set()).add(signal)
        try:
            yield signal
        finally:
            self.signals[key].remove(signal)
            if not self.signals[key]:
                del self.signals[key]

    async def reread(self, key: ThreadKey, signal: Signal, *, best_effort: bool = True) -> Reading:
        if signal.error:
            raise signal.error
        signal.changed.clear()
        reading = await self.read(key, best_effort=best_effort)
        signal.version = max(signal.version, reading.thread.version)
        return reading


def receipt(command: str, request_id: str) -> str:
    return digest(command, request_id)[:8].hex() if request_id else ""


def with_receipts(thread: Thread, *receipts: str) -> Thread:
    return replace(thread, receipts=[*thread.receipts, *filter(None, receipts)][-_RECEIPTS:])


def shutting_down() -> Error:
    return Error(Reason.SHUTTING_DOWN, "This instance is shutting down. Try again.")


def not_found(key: ThreadKey) -> Error:
    return Error(Reason.THREAD_NOT_FOUND, f"There is no thread {key.thread_id!r}.")
