"""Keeps grpcio from being held to one completed operation for each iteration of the event loop.

Its poller thread writes a byte to a socket for each operation, and the loop reads one byte each
time, though it handles all that are complete. Under load the socket fills, the poller blocks, and
a new call waits seconds behind the tokens of the others.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def read_in_bulk() -> Iterator[None]:
    """Around the first use of grpc.aio on a loop, which is when it registers that socket."""
    loop = asyncio.get_running_loop()
    add_reader = loop.add_reader
    vars(loop)["add_reader"] = lambda source, handle: add_reader(source, _wake, source, handle)
    try:
        yield
    finally:
        del vars(loop)["add_reader"]


def _wake(source: socket.socket, handle: Callable[[], None]) -> None:
    with suppress(BlockingIOError):  # Another thread's loop may have read it.
        if surplus := len(source.recv(4096, socket.MSG_PEEK)) - 1:
            source.recv(surplus)
    handle()
