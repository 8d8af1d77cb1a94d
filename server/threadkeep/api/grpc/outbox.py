"""Lets a gRPC stream be written to from a callback, where grpcio needs a task to wake twice."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

import grpc
from google.protobuf.message import Message


class Outbox:
    """The responses of one call, of which grpcio takes one at a time."""

    def __init__(self, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
        self._context = context
        self._has_begun = False
        # A write that no task awaits, and what it is waiting for.
        self._under_way: tuple[Coroutine[Any, Any, None], asyncio.Future[None]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._under_way:
            self._under_way[1].cancel()  # Or its failure would be logged, as one that nobody saw.
        if isinstance(error, grpc.aio.InternalError):
            # The viewer has left. grpcio logs that as an error if a write is the first to tell.
            raise asyncio.CancelledError from None

    @property
    def is_free(self) -> bool:
        if self._under_way is None:
            return self._has_begun
        written = self._under_way[1]
        return written.done() and not written.cancelled() and not written.exception()

    def write_now(self, response: Message) -> bool:
        """Only if `is_free`. A failure is left for `write` to meet, in the call's own task."""
        try:
            self._end_write()
            write = self._context.write(response)
            self._under_way = write, write.send(None)
        except grpc.aio.BaseError:
            return False
        return True

    async def write(self, response: Message) -> None:
        await self.drain()
        await self._context.write(response)
        self._has_begun = True

    async def drain(self) -> None:
        if self._under_way:
            await asyncio.wait([self._under_way[1]])  # The write itself is awaiting it.
            self._end_write()

    def _end_write(self) -> None:
        under_way, self._under_way = self._under_way, None
        if under_way:
            with suppress(StopIteration):
                under_way[0].send(None)
