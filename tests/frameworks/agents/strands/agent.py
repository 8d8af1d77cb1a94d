"""Strands: without a session manager at /, and with one at /sessions."""

from ag_ui_strands import (
    StrandsAgent,
    StrandsAgentConfig,
    ToolBehavior,
    add_strands_fastapi_endpoint,
)
from fastapi import FastAPI
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager


@tool
def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


@tool
def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


@tool
def paint(colour: str) -> str:
    """Set the colour."""
    return "Painted."


def with_state(run_input, message):
    colour = (run_input.state or {}).get("colour")
    return f"The colour is {colour}. {message}" if colour else message


def sessions(run_input):
    return FileSessionManager(session_id=run_input.thread_id, storage_dir="sessions")


app = FastAPI()
for path, provider in {"/": None, "/sessions": sessions}.items():
    agent = Agent(
        OpenAIModel(model_id="mock"), tools=[lookup, refund, paint], callback_handler=None
    )
    config = StrandsAgentConfig(
        tool_behaviors={
            "refund": ToolBehavior(interrupt_on_call=True),
            "paint": ToolBehavior(state_from_args=lambda call: call.tool_input),
        },
        state_context_builder=with_state,
        session_manager_provider=provider,
    )
    add_strands_fastapi_endpoint(app, StrandsAgent(agent, name="agent", config=config), path)
