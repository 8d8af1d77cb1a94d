"""Background tasks, each with a name and an owner that awaits it."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

logger = logging.getLogger(__name__)

_STINT_SECONDS = 0.02


class Tasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn[T](self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        """Start work whose result nobody waits for. If it fails, that is a bug, and is logged."""
        task = self.start(work, name)
        task.add_done_callback(_log_failure)
        return task

    async def shield[T](self, work: Coroutine[Any, Any, T], name: str) -> T:
        """Await work that must not be left half done when its caller is cancelled."""
        task = self.start(work, name)
        # Unlike asyncio.shield, this logs nothing if the work fails after its caller has gone.
        done = asyncio.Event()
        task.add_done_callback(lambda _: done.set())
        await done.wait()
        return task.result()

    async def wait(self, patience: float | None) -> None:
        """Wait until there are no tasks, for at most some seconds if they are given."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    async def finish(self, patience: float = 0) -> None:
        """Give the tasks some seconds to end, then cancel them."""
        await self.wait(patience)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    def start[T](self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        """Start work whose result, or failure, is for its caller to take."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case its caller has gone.


async def for_each[T](
    items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int
) -> None:
    """Work on several items at a time. A worker that fails takes no more, and all are awaited."""
    pending = iter(items)

    async def worker() -> None:
        for item in pending:
            await work(item)

    outcomes = await asyncio.gather(*(worker() for _ in range(at_once)), return_exceptions=True)
    if error := next(filter(None, outcomes), None):
        raise error


async def in_own_thread(work: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
    """Run work on an event loop of its own. Cancelling this cancels that, and waits for it."""
    loop, over = asyncio.new_event_loop(), concurrent.futures.Future[None]()
    task = loop.create_task(work())

    def run() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        over.set_result(None)

    threading.Thread(target=run, name=name, daemon=True).start()
    ended = asyncio.wrap_future(over)
    try:
        await asyncio.shield(ended)
    finally:
        loop.call_soon_threadsafe(task.cancel)
        await asyncio.shield(ended)
        loop.close()
    task.result()


async def breathe() -> None:
    """Let waiting tokens through, in the middle of long work. That takes several iterations."""
    await asyncio.sleep(0.001)


class Stint:
    """Long work whose steps may each be tiny or large."""

    def __init__(self, seconds: float = _STINT_SECONDS) -> None:
        self._began, self._seconds = monotonic(), seconds

    async def pause_if_long(self) -> None:
        if monotonic() - self._began > self._seconds:
            await breathe()
            self._began = monotonic()


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("task %r failed", task.get_name(), exc_info=error)
