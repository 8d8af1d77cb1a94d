"""Microsoft Agent Framework, which keeps only its open approvals between runs."""

from agent_framework import Agent, Content, tool
from agent_framework.ag_ui import add_agent_framework_fastapi_endpoint, state_update
from agent_framework.openai import OpenAIChatCompletionClient
from fastapi import FastAPI


@tool
def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


@tool(approval_mode="always_require")
def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


@tool
def paint(colour: str) -> Content:
    """Set the colour."""
    return state_update(text="Painted.", state={"colour": colour})


agent = Agent(
    name="agent", client=OpenAIChatCompletionClient(model="mock"), tools=[lookup, refund, paint]
)
app = FastAPI()
add_agent_framework_fastapi_endpoint(
    app, agent, "/", state_schema={"colour": {"type": "string"}}, single_user=True
)
