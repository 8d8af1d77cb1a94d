"""Reads Server-Sent Events from bytes that may be cut anywhere."""

import codecs

from threadkeep import limits
from threadkeep.agents import Unfinished

_CR = ord("\r")  # Looking for a byte is eight times as quick as looking for bytes.
# More than this of an event is handed on before its end, but for enough to tell how that ends.
_HELD_BYTES, _TAIL_BYTES = limits.MIB, 64


class SseReader:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._pending_bytes = 0
        self._after_cr = False
        self._has_begun = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes, and `Unfinished` data of a long one."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
            self._after_cr = False
        if _CR in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            self._pending_bytes -= sum(map(len, self._partial))
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        events = []
        for line in lines:
            if not line:
                data = b"\n".join(self._data)
                self._data.clear()
                self._pending_bytes = 0
                if self._has_begun:
                    self._has_begun = False
                    events.append(data.rstrip())
                elif (data := data.strip()) and data != b"[DONE]":
                    events.append(data)
            elif (field := line.removeprefix(codecs.BOM_UTF8)).startswith(b"data:"):
                self._data.append(field[5:])
                self._pending_bytes += len(field) - 4
        if rest:
            if self._partial and len(self._partial[0]) < len(b"data:"):
                self._partial[0] += rest  # So that the first piece tells the line's field.
            else:
                self._partial.append(rest)
            self._pending_bytes += len(rest)
        if self._pending_bytes > _HELD_BYTES:
            events += self._hand_on()
        # Whole events are measured later. This only bounds what one without an end can take.
        if self._pending_bytes > limits.REQUEST_BYTES:
            raise limits.exceeded("An event from the agent", limits.MESSAGE_BYTES)
        return events

    def _hand_on(self) -> list[bytes]:
        if not (self._partial and self._partial[0].startswith(b"data:")):
            return []
        line = b"".join(self._partial)[5:]
        data = Unfinished(b"\n".join([*self._data, line[:-_TAIL_BYTES]]))
        self._data.clear()
        self._partial = [b"data:" + line[-_TAIL_BYTES:]]
        self._pending_bytes, self._has_begun = len(self._partial[0]), True
        return [data]

    def close(self) -> list[bytes]:
        """The last event, if the stream ended without the blank line after it."""
        return [data for data in self.feed(b"\n\n\n") if data.endswith(b"}")]
