"""The ASGI application."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadkeep.api.handlers.methods import METHODS
from threadkeep.api.http.attachments import AttachmentRoutes
from threadkeep.api.http.bodies import VISIT, send_through
from threadkeep.api.http.connect import ConnectRoute
from threadkeep.api.http.copilotkit import CopilotKit
from threadkeep.api.http.copilotkit_threads import CopilotKitThreads
from threadkeep.api.http.guard import Guard
from threadkeep.api.http.routes import Routes, error_response
from threadkeep.api.http.web import web_routes
from threadkeep.errors import Error, SetupError, forget_frames
from threadkeep.limits import SMALL_BYTES
from threadkeep.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(service: Service) -> ASGIApp:
    settings = service.settings
    app: ASGIApp = Router(route_table(service), redirect_slashes=False)
    uploads = f"{settings.base_path.rstrip('/')}/attachments"
    app = Guard(app, settings.cors_origin, uploads=uploads, is_local=settings.is_local)
    if settings.cors_origin:
        app = CORSMiddleware(
            app,
            settings.cors_origin,
            ["GET", "POST", "PATCH", "DELETE"],
            ["*"],
            allow_credentials=True,
            expose_headers=["Retry-After"],
            max_age=3600,
        )
    return app


def route_table(service: Service) -> list[Route]:
    settings, routes = service.settings, Routes(service)
    base = settings.base_path.rstrip("/")
    posts = {
        "/": routes.run,
        settings.history_path: routes.history,
        settings.cancel_path: routes.cancel,
    }
    if len(posts) < 3:
        raise SetupError("--history-path and --cancel-path must differ from each other, and from /")
    # With and without a final slash, as a redirect would cost a browser its preflight.
    table = [
        Route(path, _Answering(service, endpoint), methods=["POST"])
        for name, endpoint in posts.items()
        for path in {f"{base}{name}".rstrip("/") or "/", f"{base}{name}".rstrip("/") + "/"}
    ]
    table += [Route(base + m.path, ConnectRoute(m, service), methods=["POST"]) for m in METHODS]
    table += [Route(f"{base}/healthz", routes.health), Route(f"{base}/metrics", routes.metrics)]
    table += [Route(f"{base}/livez", routes.liveness)]
    copilot, threads = CopilotKit(service, routes), CopilotKitThreads(service)
    table += [
        Route(base + path, _Answering(service, endpoint), methods=[method])
        for method, path, endpoint in (
            ("GET", "/info", copilot.info),
            ("POST", "/agent/{app}/run", routes.run),
            ("POST", "/agent/{app}/suggest", routes.suggest),
            ("POST", "/agent/{app}/connect", copilot.connect),
            ("POST", "/agent/{app}/stop/{thread_id:path}", copilot.stop),
            ("GET", "/threads", threads.threads),
            ("PATCH", "/threads/{thread_id:path}", threads.update),
            ("POST", "/threads/{thread_id:path}/archive", threads.archive),
            ("DELETE", "/threads/{thread_id:path}", threads.delete),
        )
    ]
    table += [Route(f"{base}/files", _Answering(service, routes.file), methods=["GET"])]
    attachments = AttachmentRoutes(service)
    upload, download = (
        _Answering(service, attachments.upload),
        _Signed(service, attachments.download),
    )
    table += [
        Route(f"{base}/attachments", upload, methods=["POST"]),
        Route(f"{base}/attachments/{{thread}}/{{hash}}", download, methods=["GET"]),
    ]
    return table + web_routes(base)


class _Signed:
    """For an endpoint whose URL is its credential, and that has no body to read."""

    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self._service, self._endpoint = service, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            with self._service.handling(f"http_{self._endpoint.__name__}", request.headers):
                response = await self._endpoint(request)
        except Error as error:
            response = error_response(error)
        await response(scope, receive, send)


class _Answering:
    """Admits a request, and only then calls its endpoint.

    It is an ASGI application, as Starlette would wrap a function in layers that each token passes.
    """

    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self._service, self._endpoint = service, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_counted(message: Message) -> None:
            if "body" in message:
                visit.answered()
            if (size := len(message.get("body", b""))) > SMALL_BYTES:
                visit.hold_response(size)
                await send_through(send, message)
                visit.hold_response(0)
            else:
                await send(message)

        request = Request(scope, receive)
        with ExitStack() as stack:
            try:
                with self._service.handling(f"http_{self._endpoint.__name__}", request.headers):
                    scope[VISIT] = visit = await self._service.admit(request.headers)
                    stack.enter_context(closing(visit))
                    response = await self._endpoint(request)
            except Error as error:
                refusal = error_response(error)
                forget_frames(error)
            else:
                return await response(scope, receive, send_counted)
        return await refusal(scope, receive, send)
