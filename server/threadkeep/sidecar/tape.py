"""Bytes that are written once and can be read from the start any number of times."""

import asyncio
from collections.abc import AsyncGenerator
from tempfile import SpooledTemporaryFile

# Past this size they are in a file that has no name, and so goes with the process.
MEMORY_BYTES = 2**16
_CHUNK_BYTES = 2**16


class Tape:
    def __init__(self) -> None:
        self.size = 0
        self.is_complete = False
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._grown = asyncio.Event()

    def append(self, data: bytes) -> None:
        """Raises `OSError` if the disk is full."""
        self._file.seek(self.size)
        self._file.write(data)
        self._file.flush()
        self.size += len(data)
        self._wake()

    def complete(self) -> None:
        self.is_complete = True
        self._wake()

    async def chunks(self, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        """Up to `end`, or else all that there is and will be."""
        while start != end and not self._file.closed:
            if start < self.size:
                self._file.seek(start)
                chunk = self._file.read(min(_CHUNK_BYTES, (end or self.size) - start))
                start += len(chunk)
                yield chunk
            elif self.is_complete:
                return
            else:
                await self._grown.wait()

    async def whole(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    def close(self) -> None:
        self._file.close()
        self.complete()

    def _wake(self) -> None:
        self._grown.set()
        self._grown.clear()
