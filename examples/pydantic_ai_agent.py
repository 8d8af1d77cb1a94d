"""A Pydantic AI agent behind its own AG-UI adapter. It keeps nothing between runs."""

import asyncio
import os

import uvicorn
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


def create_app(model: Model) -> Starlette:
    agent = Agent(model, instructions="Be brief.", output_type=[str, DeferredToolRequests])

    @agent.tool_plain
    async def wait(seconds: float) -> str:
        """Wait for some seconds."""
        await asyncio.sleep(seconds)
        return f"Waited {seconds:g} seconds."

    @agent.tool_plain(requires_approval=True)
    def announce(text: str) -> str:
        """Print an announcement on the agent's console."""
        print(f"Announcement: {text!r}", flush=True)
        return "Announced."

    async def run(request: Request) -> Response:
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/", run, methods=["POST"])])


if __name__ == "__main__":
    # The client reads OPENAI_BASE_URL and OPENAI_API_KEY.
    app = create_app(OpenAIChatModel(os.environ["OPENAI_MODEL"]))
    uvicorn.run(app, port=int(os.environ.get("PORT", "8001")))
