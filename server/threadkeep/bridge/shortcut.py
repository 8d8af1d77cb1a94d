"""Lets a streaming response be written to from a callback, where ASGI needs a task to wake.

Only our own server offers it. Mounted in another, every frame goes through `send`.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Adds bytes to a body that has begun with no length, unless the connection has no room.
WriteNow = Callable[[bytes], bool]
WRITE_NOW = "threadkeep.write_now"


class Protocol(HttpToolsProtocol):
    def on_headers_complete(self) -> None:
        if self.parser.get_http_version() == "1.1":  # Only then is such a body sure to be chunked.
            self.scope[WRITE_NOW] = partial(_write_chunk, self.transport, self.flow)  # type: ignore[literal-required]
        super().on_headers_complete()


def _write_chunk(transport: asyncio.Transport, flow: FlowControl, body: bytes) -> bool:
    if flow.write_paused or transport.is_closing():
        return False
    transport.write(b"%x\r\n%b\r\n" % (len(body), body))
    return True
