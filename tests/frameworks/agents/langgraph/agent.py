"""LangGraph with a checkpointer: plain at /, and at /trimming and /summarising."""

from typing import NotRequired

from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    after_model,
    before_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.messages import RemoveMessage, ToolMessage, trim_messages
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command


class State(AgentState):
    colour: NotRequired[str]
    # The adapter puts the request's frontend tools here.
    tools: NotRequired[list[dict]]


@tool
def lookup(key: str) -> str:
    """Look something up."""
    return key.replace("C", "R")


@tool
def draw(key: str) -> str:
    """Draw a prize, once in a conversation."""
    return key.replace("C", "R")


@tool
def refund(key: str) -> str:
    """Refund an order."""
    print("refunded", key, flush=True)
    return key.replace("C", "R")


@tool
def paint(colour: str, runtime: ToolRuntime) -> Command:
    """Set the colour."""
    result = ToolMessage("Painted.", tool_call_id=runtime.tool_call_id)
    return Command(update={"colour": colour, "messages": [result]})


@dynamic_prompt
def instructions(request):
    return f"The colour is {request.state.get('colour')}."


@wrap_model_call
async def offer_frontend_tools(request, handler):
    offered = [{"type": "function", "function": each} for each in request.state.get("tools", [])]
    return await handler(request.override(tools=[*request.tools, *offered]))


@after_model(can_jump_to=["end"], state_schema=State)
def yield_to_frontend(state, runtime):
    names = {each["name"] for each in state.get("tools", [])}
    calls = getattr(state["messages"][-1], "tool_calls", [])
    return {"jump_to": "end"} if any(call["name"] in names for call in calls) else None


@before_model
def trim(state, runtime):
    kept = trim_messages(state["messages"], max_tokens=5, token_counter=len, start_on="human")
    dropped = state["messages"][: -len(kept)]
    return {"messages": [RemoveMessage(id=message.id) for message in dropped]}


summarise = SummarizationMiddleware(
    ChatOpenAI(model="summariser"),
    trigger=("messages", 6),
    keep=("messages", 3),
    trim_tokens_to_summarize=None,
)

app = FastAPI()
for path, memory in {"/": [], "/trimming": [trim], "/summarising": [summarise]}.items():
    graph = create_agent(
        ChatOpenAI(model="mock"),
        [lookup, draw, refund, paint],
        middleware=[
            *memory,
            instructions,
            offer_frontend_tools,
            yield_to_frontend,
            TodoListMiddleware(),
            ToolCallLimitMiddleware(tool_name="draw", thread_limit=1),
            HumanInTheLoopMiddleware({"refund": True}),
        ],
        state_schema=State,
        checkpointer=InMemorySaver(),
    )
    agent = LangGraphAgent(name="agent", graph=graph, emit_interrupt_outcome=True)
    add_langgraph_fastapi_endpoint(app, agent, path)
