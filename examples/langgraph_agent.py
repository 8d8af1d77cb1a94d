"""A LangGraph agent with a checkpointer, behind its own AG-UI adapter."""

import asyncio
import os
from typing import Any

import uvicorn
from ag_ui.core import ResumeEntry
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


@tool
async def wait(seconds: float) -> str:
    """Wait for some seconds."""
    await asyncio.sleep(seconds)
    return f"Waited {seconds:g} seconds."


@tool
def announce(text: str) -> str:
    """Print an announcement on the agent's console."""
    answer = interrupt({"message": f"Announce {text!r}?", "responseSchema": APPROVAL})
    if not (isinstance(answer, dict) and answer.get("approved") is True):
        return "The user declined."
    print(f"Announcement: {text!r}", flush=True)
    return "Announced."


class Adapter(LangGraphAgent):  # type: ignore[misc]
    """Gives each answer to its own interrupt. The stock adapter cannot resume two at once."""

    def _build_command_from_agui_resume(self, entries: list[ResumeEntry], **_: Any) -> Command[Any]:
        declined = {"approved": False}
        answers = {
            entry.interrupt_id: entry.payload if entry.status == "resolved" else declined
            for entry in entries
        }
        return Command(resume=answers)


def create_app(model: BaseChatModel, *, interrupt_outcome: bool = True) -> FastAPI:
    """Without `interrupt_outcome`, the agent asks through the `on_interrupt` event alone."""
    graph = create_agent(
        model, [wait, announce], system_prompt="Be brief.", checkpointer=InMemorySaver()
    )
    agent = Adapter(name="example", graph=graph, emit_interrupt_outcome=interrupt_outcome)
    app = FastAPI()
    add_langgraph_fastapi_endpoint(app, agent, "/")
    return app


if __name__ == "__main__":
    # The client reads OPENAI_BASE_URL and OPENAI_API_KEY.
    app = create_app(ChatOpenAI(model=os.environ["OPENAI_MODEL"]))
    uvicorn.run(app, port=int(os.environ.get("PORT", "8002")))
