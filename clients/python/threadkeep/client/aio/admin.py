"""Calls across users, which need a service key. A client with no `app` lists those of all apps."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import date
from typing import Literal

from threadkeep.client.aio.pages import pages
from threadkeep.client.connections import AsyncConnection
from threadkeep.client.values import StatusName, enum_name
from threadkeep.v1 import admin_service_pb2 as admin_pb

# In characters. One longer line goes by itself.
_IMPORT_LENGTH = 2**20


class AsyncAdmin:
    def __init__(self, connection: AsyncConnection, app: str) -> None:
        self._connection, self._app = connection, app

    async def threads(
        self, *, user_id: str = "", status: StatusName | None = None, page_size: int = 0
    ) -> AsyncIterator[admin_pb.UserThread]:
        """Yield the threads of all users, the one that was last changed first."""
        request = admin_pb.ListAllThreadsRequest(
            app=self._app,
            user_id=user_id,
            page_size=page_size,
            status=enum_name("RUN_STATUS", str(status or "")),
        )
        async for page in pages(self._connection, request):
            for thread in page.threads:
                yield thread

    async def live_runs(self, *, user_id: str = "") -> AsyncIterator[admin_pb.LiveRun]:
        request = admin_pb.ListLiveRunsRequest(app=self._app, user_id=user_id, page_size=1000)
        async for page in pages(self._connection, request):
            for run in page.runs:
                yield run

    async def feedback(
        self, *, user_id: str = "", rating: Literal[1, -1, 0] = 0
    ) -> AsyncIterator[admin_pb.ListedFeedback]:
        """Yield votes, newest first."""
        request = admin_pb.ListFeedbackRequest(app=self._app, user_id=user_id, rating=rating)
        async for page in pages(self._connection, request):
            for vote in page.feedback:
                yield vote

    async def usage(
        self,
        *,
        by: Sequence[Literal["app", "user", "day"]] = ("app", "user", "day"),
        user_id: str = "",
        first_day: date | None = None,
        last_day: date | None = None,
    ) -> AsyncIterator[admin_pb.Usage]:
        """Yield totals of runs and tokens. Days are those of UTC."""
        request = admin_pb.GetUsageRequest(
            app=self._app,
            user_id=user_id,
            page_size=1000,
            first_day=f"{first_day:%F}" if first_day else "",
            last_day=f"{last_day:%F}" if last_day else "",
            group_by=[enum_name("USAGE_GROUP", name) for name in by],
        )
        async for page in pages(self._connection, request):
            for row in page.rows:
                yield row

    def export_user(self, user_id: str) -> AsyncIterator[admin_pb.ExportUserResponse]:
        """Yield the parts of an export. Write each one's `text` to a file."""
        return self._connection.stream(admin_pb.ExportUserRequest(app=self._app, user_id=user_id))

    async def import_thread(self, header: str, lines: Iterable[str], *, user_id: str = "") -> bool:
        """Store an exported thread, by its first line and the rest. False if it was there."""
        request = admin_pb.ImportThreadRequest(app=self._app, user_id=user_id, header=header)
        length = 0
        for line in lines:
            if (length := length + len(line)) > _IMPORT_LENGTH and request.lines:
                if (await self._connection.call(request)).skipped:
                    return False
                request.offset += len(request.lines)
                del request.lines[:]
                length = len(line)
            request.lines.append(line)
        return not (await self._connection.call(request)).skipped

    async def erase_user(self, user_id: str) -> list[str]:
        """Erase all of a user's, and return the thread ids that the agent knew their threads by."""
        request = admin_pb.EraseUserRequest(app=self._app, user_id=user_id)
        return [
            name
            async for page in pages(self._connection, request)
            for name in page.agent_thread_ids
        ]
