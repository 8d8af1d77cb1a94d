"""An AG-UI agent over real HTTP that does what a test tells it to."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support import events as ev
from threadkeep.agui.tags import TAG_DIGITS


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def without_tags(run_input):
    """Its messages, with the ids that the thread has for them. A UUID keeps its tag."""
    prefix = f"{run_input['threadId'][-TAG_DIGITS:]}-"
    return [each | {"id": each["id"].removeprefix(prefix)} for each in run_input["messages"]]


def echo(run_input):
    """Answers the message "x" with "re: x"."""
    asked = [m["content"] for m in run_input["messages"] if m["role"] == "user"] or [""]
    return ev.run(*ev.text(f"answer-{run_input['runId']}", "re: ", str(asked[-1])))


class Call:
    """One request to the agent, which stays open until the test ends it."""

    def __init__(self, request, run_input):
        self.request, self.input = request, run_input
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.over = asyncio.Event()
        self.hung_up = asyncio.Event()

    async def send(self, *events):
        await self.response.write(sse(*events))

    async def finish(self, *events):
        await self.send(*events, ev.FINISHED)
        self.close()

    def close(self):
        self.over.set()


class ScriptedAgent:
    """Plays `script(run_input)` at once. While that is None, the test takes calls by hand."""

    def __init__(self):
        self.script = echo
        self.handler = None
        self.inputs = []
        self.headers = []
        self.url = ""
        self._calls = asyncio.Queue()

    def plays(self, *events):
        self.script = lambda _: events

    def by_hand(self):
        self.script = lambda _: None

    async def next_call(self):
        return await asyncio.wait_for(self._calls.get(), 20)

    @property
    def shown(self):
        return without_tags(self.inputs[-1])

    async def handle(self, request):
        run_input = await request.json()
        self.inputs.append(run_input)
        self.headers.append(request.headers)
        if self.handler:
            return await self.handler(request)
        call = Call(request, run_input)
        events = self.script(run_input)
        await call.response.prepare(request)
        if events is not None:
            await call.response.write_eof(sse(*events))
            return call.response
        self._calls.put_nowait(call)
        try:
            await call.over.wait()
        except asyncio.CancelledError:
            call.hung_up.set()
            raise
        return call.response


async def _not_allowed(request):
    """A takeover asks an agent with OPTIONS whether it is a sidecar."""
    raise web.HTTPMethodNotAllowed(request.method, ["POST"])


@asynccontextmanager
async def serving(handler, port=0):
    """Serve one handler on every path, and give the URL."""
    app = web.Application(client_max_size=2**28)
    app.router.add_route("OPTIONS", "/{path:.*}", _not_allowed)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def mid_text(keep, agent, text="partial", message="U1", **body):
    """Start a run and have its agent write some text. Gives the sender's stream and the call."""
    agent.by_hand()
    stream = await keep.start(message, **body)
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.start("a"), ev.delta("a", text))
    agent.script = echo
    return await stream.until_said(text), call
