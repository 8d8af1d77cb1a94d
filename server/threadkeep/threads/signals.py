"""Tells those who watch a thread that it has a newer version."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadkeep.errors import Error, shutting_down
from threadkeep.model.keys import ThreadKey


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


class Signals:
    def __init__(self) -> None:
        self.watched: dict[ThreadKey, set[Signal]] = {}
        self._is_closing = False

    @contextmanager
    def watch(self, key: ThreadKey) -> Iterator[Signal]:
        if self._is_closing:
            raise shutting_down()
        signal = Signal()
        self.watched.setdefault(key, set()).add(signal)
        try:
            yield signal
        finally:
            self.watched[key].remove(signal)
            if not self.watched[key]:
                del self.watched[key]

    def announce(self, key: ThreadKey, version: int) -> None:
        for signal in self.watched.get(key, ()):
            signal.hear(version)

    def dismiss_all(self) -> None:
        self._is_closing = True
        for signals in self.watched.values():
            for signal in signals:
                signal.dismiss(shutting_down())
