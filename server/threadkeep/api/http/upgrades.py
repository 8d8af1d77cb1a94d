"""Serves a request that offers another protocol as if it had made no offer, as HTTP/1.1 allows.

Java's `HttpClient` and `curl --http2` offer HTTP/2 with `Upgrade: h2c`. uvicorn's parser takes all
that follows such a head for the other protocol, and so would lose the body.
"""

from typing import Any

import httptools

from threadkeep.api.http import shortcut


class Protocol(shortcut.Protocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._start_parser()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        while (rest := self._parser.rest) is not None:
            head = self._head_without_offer()
            self._start_parser()
            super().data_received(head + rest)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            self._parser.has_offer = True
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._parser.has_offer:
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        del self._parser  # It refers back to this, and cycles are seldom collected.

    def _start_parser(self) -> None:
        self.parser = self._parser = _Parser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.

    def _head_without_offer(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))


class _Parser(httptools.HttpRequestParser):
    has_offer = False
    # What came after the head that has the offer.
    rest: bytes | memoryview | None = None

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if not self.has_offer:
                raise
            self.rest = data[upgrade.args[0] :]
