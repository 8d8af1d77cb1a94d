# Generated from ../aio/pages.py by `make generate`. Do not edit.
from collections.abc import Generator
from typing import Any

from threadkeep.client.connections import Connection


def pages(connection: Connection, request: Any) -> Generator[Any]:
    """Each response of a listing, asked for when it is needed."""
    while True:
        yield (page := connection.call(request))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
