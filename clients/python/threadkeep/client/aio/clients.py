"""The client: a connection, and whom its calls are for."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

import grpc

from threadkeep.client.aio.admin import AsyncAdmin
from threadkeep.client.aio.pages import pages
from threadkeep.client.aio.threads import AsyncThread
from threadkeep.client.connections import AsyncConnection, Target, Token
from threadkeep.client.values import StatusName, ThreadInfo, as_json, enum_name
from threadkeep.v1.history_service_pb2 import (
    ListThreadsRequest,
    WatchThreadsRequest,
    WatchThreadsResponse,
)


class AsyncClient:
    def __init__(
        self,
        target: Target = "127.0.0.1:50051",
        *,
        token: Token = "",
        app: str = "",
        user_id: str = "",
        tls: grpc.ChannelCredentials | None = None,
        timeout: float = 30,
    ) -> None:
        """`timeout` is the seconds that a call has in all, and a dropped stream to come back."""
        self._connection = AsyncConnection(target, token, tls, timeout)
        self._app, self._user_id = app, user_id
        self.stubs = self._connection.stubs
        self.admin = AsyncAdmin(self._connection, app)

    def thread(self, thread_id: str, *, user_id: str = "") -> AsyncThread:
        return AsyncThread(self._connection, thread_id, self._app, user_id or self._user_id)

    async def threads(
        self,
        query: str = "",
        *,
        status: StatusName | None = None,
        metadata: Mapping[str, Any] | None = None,
        archived: bool | None = None,
        user_id: str = "",
        page_size: int = 0,
    ) -> AsyncIterator[ThreadInfo]:
        """Yield a user's threads, the one that was last active first.

        With a `query`, those that have all of its words, each with a `match`.
        """
        request = ListThreadsRequest(
            app=self._app,
            user_id=user_id or self._user_id,
            page_size=page_size,
            query=query,
            status=enum_name("RUN_STATUS", str(status or "")),
            metadata_json=as_json(metadata) or "",
            archived=archived,
        )
        async for page in pages(self._connection, request):
            for thread in page.threads:
                yield ThreadInfo(thread)

    def watch_threads(
        self, *, user_id: str = "", page_size: int = 0
    ) -> AsyncIterator[WatchThreadsResponse]:
        """Yield a user's newest threads and then each change, without end. See its `fresh`."""
        user_id = user_id or self._user_id
        request = WatchThreadsRequest(app=self._app, user_id=user_id, page_size=page_size)
        return self._connection.stream(request)

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
