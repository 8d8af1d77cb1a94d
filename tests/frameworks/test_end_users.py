"""What an end user may add to a conversation reaches each framework's model."""

from uuid import uuid4

import pytest

from tests.frameworks.chat import Chat
from tests.frameworks.frameworks import FRAMEWORKS
from tests.frameworks.model import calls
from tests.support import events as ev


@pytest.fixture
async def chat(framework, model, oracle, host):
    keep = await host(auth_resolver=lambda _: ("default", "ann"))
    return Chat(framework, model, oracle, keep.url, keep)


async def test_a_call_of_their_own_is_quoted(chat, model):
    await chat.say("U1")
    model.will("A2")
    await chat.send(ev.caller(uuid4().hex, "own", "{}", "pick"), ev.tool("own", "magenta"))
    assert "magenta" in model.prompts[-1].text
    await chat.say("U3")
    assert "magenta" in model.prompts[-1].text
    await chat.assert_shows("U1 A1 A2 U3 A3")


@pytest.mark.parametrize("framework", [FRAMEWORKS["agno"]], ids=["agno"])
async def test_they_confirm_a_call(chat, program):
    await chat.say("U1", calls("refund", "C1"))
    await chat.approve("A1")
    chat.assert_sent("U1 C1 R1")
    assert program.output.count("refunded") == 1
    await chat.reload()
    assert [each["content"] for each in chat.messages if each["role"] == "tool"] == ['"R1"']
    assert sum(len(each.get("toolCalls", [])) for each in chat.messages) == 1
