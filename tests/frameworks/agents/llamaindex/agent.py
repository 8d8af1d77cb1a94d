"""LlamaIndex, which keeps nothing between runs, at /run."""

import os

from fastapi import FastAPI
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai_like import OpenAILike
from llama_index.protocols.ag_ui.router import get_ag_ui_workflow_router


def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


async def refund(context: Context, key: str) -> str:
    """Refund an order."""
    await context.wait_for_event(
        HumanResponseEvent, waiter_id=key, waiter_event=InputRequiredEvent(), timeout=1
    )
    print("refunded", key, flush=True)
    return key.replace("C", "R")


async def paint(context: Context, colour: str) -> str:
    """Set the colour."""
    await context.store.set("state", {"colour": colour})
    return "Painted."


model = OpenAILike(
    model="mock",
    api_base=os.environ["OPENAI_BASE_URL"],
    is_chat_model=True,
    is_function_calling_model=True,
)
app = FastAPI()
app.include_router(
    get_ag_ui_workflow_router(
        llm=model, backend_tools=[lookup, refund, paint], system_prompt="Be brief."
    )
)
