"""The bridge as an application to mount in FastAPI or Starlette."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from types import FrameType
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from threadkeep.api.http.app import create_app
from threadkeep.service import Service
from threadkeep.service.core import open_core
from threadkeep.settings import Settings
from threadkeep.tasks import Tasks


class Threadkeep:
    """Starlette runs no mounted application's lifespan, so pass `lifespan` to the outer one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._app: ASGIApp | None = None

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        tasks = Tasks()
        async with open_core(self._settings) as core:
            self._app = create_app(Service(core))

            def on_signal() -> None:
                if core.registry.is_draining:
                    core.end_grace()
                tasks.spawn(core.drain(), "drain")

            # A server waits for open streams before it ends the lifespan, and ours end only with
            # the drain. So that has to begin with the signal.
            with _also_on_exit_signals(on_signal):
                yield
        await tasks.finish()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            raise RuntimeError(
                "Threadkeep has not started. Give its `lifespan` to your application."
            )
        await self._app(scope, receive, send)


@contextmanager
def _also_on_exit_signals(callback: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def chained(handler: Callable[..., Any]) -> Callable[[int, FrameType | None], None]:
        def handle(number: int, frame: FrameType | None) -> None:
            loop.call_soon_threadsafe(callback)
            handler(number, frame)

        return handle

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    signal.signal(number, chained(handler))
                    stack.callback(signal.signal, number, handler)
        yield
