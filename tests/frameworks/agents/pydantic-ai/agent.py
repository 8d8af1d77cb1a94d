"""Pydantic AI, which keeps nothing between runs."""

from ag_ui.core import StateSnapshotEvent
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.ui import StateDeps
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.routing import Route


class State(BaseModel):
    colour: str | None = None


agent = Agent(
    OpenAIChatModel("mock"), deps_type=StateDeps[State], output_type=[str, DeferredToolRequests]
)


@agent.instructions
def instructions(context: RunContext[StateDeps[State]]) -> str:
    return f"The colour is {context.deps.state.colour}."


@agent.tool_plain
def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


@agent.tool_plain(requires_approval=True)
def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


@agent.tool
def paint(context: RunContext[StateDeps[State]], colour: str) -> ToolReturn:
    """Set the colour."""
    context.deps.state.colour = colour
    return ToolReturn("Painted.", metadata=[StateSnapshotEvent(snapshot={"colour": colour})])


async def run(request):
    return await AGUIAdapter.dispatch_request(request, agent=agent, deps=StateDeps(State()))


app = Starlette(routes=[Route("/", run, methods=["POST"])])
