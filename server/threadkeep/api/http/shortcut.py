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
    """The transport of one response.

    Its head and tokens leave once the iteration's reads are done. Each write wakes another process,
    and the work after it is slower for that.
    """

    def __init__(
        self, transport: asyncio.Transport, flow: FlowControl, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._transport, self._flow, self._loop = transport, flow, loop
        self._held: list[bytes] = []
        self._has_head = False

    def write(self, data: bytes) -> None:
        if self._has_head:
            self._held.append(data)
            self._flush()
        else:
            self._has_head = True
            self._hold(data)

    def write_chunk(self, body: bytes) -> bool:
        if self._flow.write_paused or self._transport.is_closing():
            return False
        self._hold(b"%x\r\n%b\r\n" % (len(body), body))
        return True

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _hold(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held.append(data)

    def _flush(self) -> None:
        if self._held and not self._transport.is_closing():
            self._transport.writelines(self._held)
        self._held.clear()
