"""Google ADK, with sessions in memory."""

from ag_ui_adk import ADKAgent, AGUIToolset, add_adk_fastapi_endpoint
from fastapi import FastAPI
from google.adk.agents import Agent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools import FunctionTool, ToolContext


def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


def paint(colour: str, tool_context: ToolContext) -> str:
    """Set the colour."""
    tool_context.state["colour"] = colour
    return "Painted."


agent = Agent(
    name="agent",
    model=LiteLlm(model="openai/mock"),
    instruction="The colour is {colour?}.",
    tools=[lookup, FunctionTool(refund, require_confirmation=True), paint, AGUIToolset()],
)
adapter = ADKAgent.from_app(
    App(name="tests", root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=True)),
    emit_interrupt_outcome=True,
)
app = FastAPI()
add_adk_fastapi_endpoint(app, adapter, path="/")
