from collections.abc import AsyncGenerator
from typing import Any

from threadkeep.client.connections import AsyncConnection


async def pages(connection: AsyncConnection, request: Any) -> AsyncGenerator[Any]:
    """Each response of a listing, asked for when it is needed."""
    while True:
        yield (page := await connection.call(request))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
