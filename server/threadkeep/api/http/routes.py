"""The AG-UI routes, which are run, history and cancel, and the few that are got by GET."""

from contextlib import ExitStack
from typing import Any, NamedTuple
from urllib.parse import quote

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadkeep import limits, settings
from threadkeep.agui import codec
from threadkeep.agui.events import Json, Violation, run_error
from threadkeep.api.http.bodies import read_body, visit_of
from threadkeep.api.http.origin import base_url
from threadkeep.api.http.sse import EventStream, Wire
from threadkeep.counting import Count
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.service import Caller, Client, Frame, Service, Transport, View, wants_inline

_FLAGS = {"true": True, "1": True, "yes": True, "": True, "false": False, "0": False, "no": False}
# An agent's file is a download, whatever it holds, and no other site may embed it.
_INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Asked(NamedTuple):
    caller: Caller
    key: ThreadKey
    body: dict[str, Json]


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._heartbeat = service.settings.heartbeat

    async def run(self, request: Request) -> Response:
        caller, key, body = await self._read(request)
        if_busy = request.query_params.get("if_busy", "reject").lower()
        run, cursor = await self._service.request(caller, key, body, if_busy), _cursor(request)
        run = run.when_behind(request.query_params.get("behind", "append").lower())
        wire = Wire(request)
        view = self._view(request, caller, body, wire, follow=True, lifecycle=False, metadata=False)
        with ExitStack() as place:
            place.enter_context(self._service.viewing(caller))
            frames = await self._service.run(run, view, cursor)
            return EventStream(frames, wire, self._heartbeat, place.pop_all())

    async def suggest(self, request: Request) -> Response:
        caller, key, body = await self._read(request)
        with ExitStack() as place:
            place.enter_context(self._service.viewing(caller))
            base = base_url(request.scope, self._service.settings)
            frames = await self._service.side_run(caller, key, body, base, place)
            return EventStream(frames, Wire(request), self._heartbeat, place.pop_all())

    async def history(
        self, request: Request, *, must_reset: bool = False, **fixed: bool
    ) -> Response:
        caller, key, body = await self._read(request)
        query, wire = request.query_params, Wire(request)
        flags = {
            n: flag_in(query.get(n), n) for n in ("follow", "lifecycle", "metadata", "best_effort")
        }
        view = self._view(
            request,
            caller,
            body,
            wire,
            must_reset=must_reset,
            limit=limit_in(query.get("limit")),
            before=query.get("before"),
            **flags | fixed,
        )
        cursor = _cursor(request)
        frames = self._service.snapshot(key, view, cursor)
        with ExitStack() as place:
            place.enter_context(self._service.viewing(caller))
            try:
                # Awaited first, so that a bad `before` can still be answered with a status.
                # A resumed stream may have nothing to say for a long time.
                first = None if cursor else await anext(frames)
                if first:
                    wire.make_room(first)
            except Error as error:
                await frames.aclose()
                # A caller that asks for cursors also retries.
                if error.reason is not Reason.STORAGE_UNAVAILABLE or "cursor" in query:
                    raise
                first = Frame([codec.encode(run_error(error.reason.name, error.message))])
            return EventStream(frames, wire, self._heartbeat, place.pop_all(), first)

    async def cancel(self, request: Request) -> Response:
        _, key, _ = await self._read(request)
        run_id = await self._service.stop(key, request.query_params.get("run_id", ""))
        return JSONResponse({"threadId": key.thread_id, "runId": run_id})

    async def file(self, request: Request) -> Response:
        service, query = self._service, request.query_params
        visit = visit_of(request)
        caller = service.identify(visit.user, request.headers, props=dict(query))
        key, path = caller.key(query.get("threadId"), "threadId"), query.get("path", "")
        await visit.take_turn()
        data = await self._service.read_file(key, path=path, run_id=query.get("runId", ""))
        visit.hold_response(len(data))
        name = quote(path.rpartition("/")[2], safe="")
        disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(data, headers=_INERT | disposition, media_type="application/octet-stream")

    async def health(self, request: Request) -> Response:
        is_ready = self._service.is_ready
        return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)

    async def liveness(self, request: Request) -> Response:
        """Restarting an instance that drains, or has lost its database, would cost its runs."""
        return JSONResponse({"alive": True})

    async def metrics(self, request: Request) -> Response:
        text = self._service.metrics_text()
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    async def _read(self, request: Request) -> Asked:
        service = self._service
        body = await read_json(request, service)
        props = _field(body, "forwardedProps", "forwarded_props")
        caller = service.identify(
            visit_of(request).user, request.headers, request.path_params.get("app", ""), props=props
        )
        return Asked(caller, caller.key(_field(body, "threadId", "thread_id"), "threadId"), body)

    def _view(
        self,
        request: Request,
        caller: Caller,
        body: dict[str, Json],
        wire: Wire,
        *,
        must_reset: bool = False,
        **asked: Any,
    ) -> View:
        messages, run_id = body.get("messages") or [], _field(body, "runId", "run_id")
        if not isinstance(messages, list):
            raise invalid("messages", "expected a list of messages")
        if not isinstance(run_id, str | None):
            raise invalid("runId", "expected a string")
        held = [m for m in messages if isinstance(m, dict) and m.get("role") != "activity"]
        client = Client(
            run_id=run_id or "",
            held=[message["id"] for message in held if isinstance(message.get("id"), str)],
            state=body.get("state"),
            is_legacy=not _field(body, "protocolVersion", "protocol_version"),
            must_reset=must_reset,
        )
        inline = wants_inline(request.query_params.get("attachments", ""))
        options = self._service.options(inline=inline, **asked)
        base = base_url(request.scope, self._service.settings)
        return View(
            caller.policy, options, client, Transport(send_now=wire.send_now, base_url=base)
        )


async def read_json(request: Request, service: Service) -> dict[str, Json]:
    """Returns in the caller's turn."""
    visit, seconds = visit_of(request), service.settings.client_timeout
    data = await read_body(request.headers, request.receive, visit, seconds)
    await visit.take_turn()
    if len(data) > limits.REQUEST_VALUES:
        await Count().json(data)
    try:
        body = codec.parse(data or b"{}")
    except Violation as violation:
        raise invalid("body", str(violation)) from None
    if not isinstance(body, dict):
        raise invalid("body", "expected a JSON object")
    return body


def error_response(error: Error) -> Response:
    body = {"code": error.reason.name, "message": error.message, **error.details}
    challenge = {"WWW-Authenticate": "Bearer"} if error.http_status == 401 else {}
    return JSONResponse(body, error.http_status, challenge | error.retry_headers)


def _field(body: dict[str, Json], name: str, python_name: str) -> Json:
    """The official Python models are often dumped with their own field names."""
    return body.get(name, body.get(python_name))


def _cursor(request: Request) -> Cursor | None:
    return Cursor.parse(request.query_params.get("cursor", ""))


def flag_in(text: str | None, name: str) -> bool | None:
    if text is not None and text.lower() not in _FLAGS:
        raise invalid(name, "expected true or false")
    return None if text is None else _FLAGS[text.lower()]


def limit_in(text: str | None) -> int:
    try:
        return min(settings.count(text or "0"), 2**30)
    except ValueError as error:
        raise invalid("limit", str(error)) from None
