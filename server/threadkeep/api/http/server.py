"""The HTTP server."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import uvicorn

from threadkeep.api.http.app import create_app
from threadkeep.api.http.patience import KEEP_ALIVE_SECONDS, Patience, Protocol
from threadkeep.api.sockets import share_of_files
from threadkeep.errors import SetupError
from threadkeep.service import Service
from threadkeep.settings import Address

_BACKLOG = 4096
_MOST_WAITING = 10_000
# uvloop accepts one connection an iteration from each copy of a socket. Under load those are few.
_ACCEPTS_AT_ONCE = 8


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours, as runs must drain before uvicorn stops serving their viewers."""
        yield


@asynccontextmanager
async def serve_http(service: Service) -> AsyncIterator[Address]:
    address = service.settings.http
    patience = Patience(service.settings.client_timeout, min(share_of_files(1 / 4), _MOST_WAITING))
    service.keep_running(patience.watch_forever, "slow callers")
    protocol: Any = partial(Protocol, patience)
    config = uvicorn.Config(
        create_app(service),
        ssl_certfile=service.settings.tls_cert,
        ssl_keyfile=service.settings.tls_key,
        http=protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"--http: cannot listen on {address}: {error.strerror}") from None
    server = _Server(config)
    listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS_AT_ONCE - 1))]
    serving = asyncio.create_task(server.serve(listeners), name="http")
    try:
        yield address._replace(port=listener.getsockname()[1])
    finally:
        server.should_exit = True
        await serving
        for each in server.servers:  # uvicorn leaves them open if it is stopped while it starts.
            each.close()
