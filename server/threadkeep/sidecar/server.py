"""The sidecar's HTTP port. `agents.sidecar_protocol` says what is spoken there."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from aiohttp import web
from yarl import URL

from threadkeep import limits
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.retries import NotBegun, seconds_in
from threadkeep.agents.sidecar_protocol import HERE, SIDECAR, Orders
from threadkeep.agents.tether import PATIENCE, TICKET
from threadkeep.errors import Error, SetupError
from threadkeep.settings import Address
from threadkeep.sidecar.run import Run
from threadkeep.sidecar.runs import Runs
from threadkeep.sidecar.settings import SidecarSettings
from threadkeep.sidecar.tape import Tape

# Those that are about one connection, or are meant for the sidecar.
_NOT_PASSED_ON = frozenset(
    {"host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
    | {"content-length", "content-encoding", "accept-encoding", "proxy-authorization"}
    | {TICKET.lower(), PATIENCE.lower()}
)
_STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "X-Accel-Buffering": "no",
}
_BACKLOG = 4096


class Sidecar(NamedTuple):
    address: Address
    runs: Runs


@asynccontextmanager
async def serve_sidecar(settings: SidecarSettings) -> AsyncIterator[Sidecar]:
    """Serve until the block ends, and then let the runs finish."""
    if not (settings.agent and settings.server):
        raise SetupError("--agent and --server are both required")
    async with AsyncExitStack() as stack:
        runs, agent = Runs(settings), HttpAgent(URL(settings.agent), {}, Pacer())
        stack.push_async_callback(agent.close)
        routes = _Routes(runs, agent, settings.advertise or HERE)
        runner = web.AppRunner(
            routes.app(), handler_cancellation=True, shutdown_timeout=1, access_log=None
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, *settings.listen, backlog=_BACKLOG).start()
        except OSError as error:
            message = f"--listen: cannot listen on {settings.listen}: {error.strerror}"
            raise SetupError(message) from None
        stack.push_async_callback(runs.drain)
        yield Sidecar(settings.listen._replace(port=runner.addresses[0][1]), runs)


class _Routes:
    def __init__(self, runs: Runs, agent: HttpAgent, own_address: str) -> None:
        self._runs, self._agent, self._own_address = runs, agent, own_address

    def app(self) -> web.Application:
        app = web.Application(client_max_size=limits.MIB)
        app.router.add_get("/healthz", self._health)
        for method, handler in (("POST", self._run), ("PATCH", self._obey), ("OPTIONS", _nothing)):
            app.router.add_route(method, "/{path:.*}", handler)
        app.on_response_prepare.append(self._sign)
        return app

    async def _sign(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers[SIDECAR] = self._own_address

    async def _health(self, _: web.Request) -> web.StreamResponse:
        is_ready = not self._runs.is_draining
        return web.json_response({"ready": is_ready}, status=200 if is_ready else 503)

    async def _obey(self, request: web.Request) -> web.StreamResponse:
        try:
            orders = msgspec.json.decode(await request.read(), type=Orders)
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.json_response(self._runs.obey(orders))

    async def _run(self, request: web.Request) -> web.StreamResponse:
        ticket = request.headers.get(TICKET)
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _NOT_PASSED_ON}
        with ExitStack() as owned:
            owned.callback((body := Tape()).close)
            await _read(request, body)
            if ticket and self._runs.knows(ticket):
                # Only a new owner sends it again, and its pings must not pass for the old one's.
                self._runs.disown(ticket)
                raise web.HTTPConflict(text="This run has been sent before.")
            if not self._runs.has_room:
                raise _later("The sidecar is full, or is shutting down.")
            if not ticket:
                return await self._pass_through(request, body, headers)
            owned.pop_all()
        run = self._runs.add(ticket)
        run.call(self._agent, body, headers, seconds_in(request.headers.get(PATIENCE, "")))
        return await _relay(request, run)

    async def _pass_through(
        self, request: web.Request, body: Tape, headers: dict[str, str]
    ) -> web.StreamResponse:
        """With no ticket, the run lasts as long as its caller listens."""
        response = web.StreamResponse(headers=_STREAM)
        try:
            async with self._agent.answer(body, headers) as answer:
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except NotBegun as error:
            raise _later(error.message) from None
        except Error as error:
            if not response.prepared:
                raise web.HTTPBadGateway(text=error.message) from None
        return response


async def _read(request: web.Request, body: Tape) -> None:
    try:
        async for chunk in request.content.iter_any():
            body.append(chunk)
            if body.size > limits.INPUT_BYTES:
                raise web.HTTPRequestEntityTooLarge(limits.INPUT_BYTES, body.size)
    except OSError as error:
        raise _later(f"The sidecar cannot keep the request: {error.strerror}.") from None
    body.complete()


async def _relay(request: web.Request, run: Run) -> web.StreamResponse:
    response, is_whole = web.StreamResponse(headers=_STREAM), False
    run.cut_relay = request.transport.abort if request.transport else None
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in run.events.chunks():
                await response.write(chunk)
            await response.write_eof()
            is_whole = True
    finally:
        run.cut_relay = None
        if not is_whole:
            run.relay_dropped()
    return response


async def _nothing(_: web.Request) -> web.StreamResponse:
    return web.Response(status=204)


def _later(message: str) -> web.HTTPException:
    return web.HTTPServiceUnavailable(text=message, headers={"Retry-After": "0"})
