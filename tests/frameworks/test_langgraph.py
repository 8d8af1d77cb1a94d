"""What only LangGraph has: state that no request can restore, and its own kind of approval."""

import pytest

from tests.frameworks.frameworks import FRAMEWORKS
from tests.frameworks.model import calls

TODOS = [{"content": "Draw a prize", "status": "pending"}]


@pytest.fixture
def framework():
    return FRAMEWORKS["langgraph"]


async def test_todos_and_call_limits_survive_a_stop(chat, model):
    await chat.say("U1", calls("write_todos", {"todos": TODOS}), calls("draw", "C1"), "A1")
    await chat.stop("U2")
    await chat.say("U3", calls("draw", "C2"), "A3")
    chat.assert_sent("U1 C1 R1 A1 U2 A2 U3 C2")
    assert "Tool call limit exceeded" in model.prompts[-1].text
    assert chat.state["todos"] == TODOS


@pytest.mark.parametrize(
    "malformed",
    [
        {"approved": True},
        {"decisions": []},
        {"decisions": [{"type": "approve"}] * 2},
        {"decisions": [{"type": "maybe"}]},
        {"decisions": [{"type": "edit"}]},
    ],
    ids=["no decisions", "too few", "too many", "unknown type", "edit with no action"],
)
async def test_a_malformed_answer_leaves_the_approval_open(chat, program, malformed):
    await chat.say("U1", calls("refund", "C1"))
    result = await chat.start_answer(malformed).result(may_fail=True)
    assert "400" in result.get("error", ""), result
    await chat.approve("A1")
    chat.assert_sent("U1 C1 R1")
    assert program.output.count("refunded") == 1
