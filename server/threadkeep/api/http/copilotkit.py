"""What CopilotKit asks of its `runtimeUrl`. Each app is an agent of that name."""

from importlib.metadata import version

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadkeep.api.http.bodies import visit_of
from threadkeep.api.http.copilotkit_threads import OFFERED
from threadkeep.api.http.routes import Routes, read_json
from threadkeep.errors import Error, Reason
from threadkeep.model.keys import check_id
from threadkeep.service import Service


class CopilotKit:
    def __init__(self, service: Service, routes: Routes) -> None:
        self._service, self._routes = service, routes

    async def info(self, request: Request) -> Response:
        apps = self._service.apps_of(visit_of(request).user)
        agents = {app: {"name": app, "description": ""} for app in apps}
        offers = {"mode": "sse", "agents": agents, "suggestions": True, "threadEndpoints": OFFERED}
        return JSONResponse({"version": version("threadkeep"), **offers})

    async def connect(self, request: Request) -> Response:
        # It empties its messages first, but for those of reasoning, which then end up on top.
        return await self._routes.history(request, must_reset=True, follow=True)

    async def stop(self, request: Request) -> Response:
        service, path = self._service, request.path_params
        caller = service.identify(visit_of(request).user, request.headers, path["app"])
        run_id = (await read_json(request, service)).get("runId")
        key = caller.key(path["thread_id"], "threadId")
        try:
            await self._service.stop(key, check_id(run_id, "runId") if run_id else "")
        except Error as error:
            if error.reason is not Reason.NO_LIVE_RUN:
                raise
            return JSONResponse({"stopped": False})
        return JSONResponse({"stopped": True})
