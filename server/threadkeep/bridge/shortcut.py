"""Spares a response some of what ASGI costs: a task that wakes for each token, and a write for the
head alone.

Only our own server does that. Mounted in another, every frame goes through `send`.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Adds bytes to a body that has begun with no length, unless the connection has no room.
WriteNow = Callable[[bytes], bool]
WRITE_NOW = "threadkeep.write_now"


class Protocol(HttpToolsProtocol):
    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        outlet: Any = _Outlet(self.transport, self.flow, self.loop)
        self.cycle.transport = outlet
        if self.parser.get_http_version() == "1.1":  # Only then is such a body sure to be chunked.
            self.scope[WRITE_NOW] = outlet.write_chunk  # type: ignore[literal-required]


class _Outlet:
    """The transport of one response. Its head waits for the body, but only until the next turn."""

    def __init__(
        self, transport: asyncio.Transport, flow: FlowControl, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._transport, self._flow, self._loop = transport, flow, loop
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._loop.call_soon(self._flush)
        elif self._head:
            self._flush(data)
        else:
            self._transport.write(data)

    def write_chunk(self, body: bytes) -> bool:
        if self._head or self._flow.write_paused or self._transport.is_closing():
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        return True

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self, body: bytes = b"") -> None:
        head, self._head = self._head, b""
        if head and not self._transport.is_closing():
            self._transport.writelines([head, body])
