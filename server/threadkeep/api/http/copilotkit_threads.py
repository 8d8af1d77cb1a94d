"""The routes behind CopilotKit's `useThreads`. Its `agentId` is an app."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadkeep import clock
from threadkeep.agui.events import Json
from threadkeep.api.handlers.call import MOST_THREADS
from threadkeep.api.http.bodies import visit_of
from threadkeep.api.http.routes import flag_in, limit_in, read_json
from threadkeep.errors import invalid
from threadkeep.model.thread import Thread
from threadkeep.service import Amendment, Caller, Selection, Service

# What `/info` says of them. The other two need CopilotKit's own hosted service.
OFFERED = {"list": True, "mutations": True, "inspect": False, "realtimeMetadata": False}


class CopilotKitThreads:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def threads(self, request: Request) -> Response:
        query = request.query_params
        caller = self._caller(request, query.get("agentId", ""))
        has_all = flag_in(query.get("includeArchived"), "includeArchived")
        selection = Selection(is_archived=None if has_all else False)
        size = min(limit_in(query.get("limit")) or MOST_THREADS, MOST_THREADS)
        page, token = await self._service.list_threads(
            caller, selection, size, query.get("cursor", "")
        )
        threads = [_record(each.thread_id, each.thread, caller, each.updated_at) for each in page]
        listed = {"threads": threads, "nextCursor": token or None}
        return JSONResponse(listed, headers={"Cache-Control": "no-store"})

    async def update(self, request: Request) -> Response:
        body = await read_json(request, self._service)
        title, is_archived = _field(body, "name", str), _field(body, "archived", bool)
        return await self._amend(request, body, Amendment(title=title, is_archived=is_archived))

    async def archive(self, request: Request) -> Response:
        body = await read_json(request, self._service)
        return await self._amend(request, body, Amendment(is_archived=True))

    async def delete(self, request: Request) -> Response:
        body = await read_json(request, self._service)
        caller = self._caller(request, _field(body, "agentId", str))
        key = caller.key(request.path_params["thread_id"], "threadId")
        await self._service.delete_thread(key, "")
        return JSONResponse({"threadId": key.thread_id, "deleted": True})

    async def _amend(self, request: Request, body: Json, amendment: Amendment) -> Response:
        caller = self._caller(request, _field(body, "agentId", str))
        key = caller.key(request.path_params["thread_id"], "threadId")
        thread = await self._service.update_thread(key, caller.policy, amendment, "")
        return JSONResponse(_record(key.thread_id, thread, caller, thread.updated_at))

    def _caller(self, request: Request, app: str | None) -> Caller:
        return self._service.identify(visit_of(request).user, request.headers, app or "")


def _field[T: (str, bool)](body: Json, name: str, kind: type[T]) -> T | None:
    value = body.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise invalid(name, "expected a string" if kind is str else "expected true or false")


def _record(thread_id: str, thread: Thread | None, caller: Caller, updated_at: int) -> Json:
    """A damaged thread is listed too, so that it can be deleted."""
    thread = thread or Thread(created_at=updated_at)
    return {
        "id": thread_id,
        "agentId": caller.app,
        "createdById": caller.user_id,
        "name": thread.title or None,
        "archived": thread.is_archived,
        "createdAt": clock.iso(thread.created_at),
        "updatedAt": clock.iso(updated_at),
    }
