"""Agno, with its sessions in SQLite, at /agui."""

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.os.interfaces.agui import AGUI
from agno.run import RunContext
from agno.tools import tool


def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


@tool(requires_confirmation=True)
def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


def paint(run_context: RunContext, colour: str) -> str:
    """Set the colour."""
    run_context.session_state["colour"] = colour
    return "Painted."


agent = Agent(
    model=OpenAIChat(id="mock"),
    db=SqliteDb(db_file="agno.db"),
    tools=[lookup, refund, paint],
    add_history_to_context=True,
    num_history_runs=100,
    add_session_state_to_context=True,
    telemetry=False,
)
app = AgentOS(agents=[agent], interfaces=[AGUI(agent=agent)], telemetry=False).get_app()
