"""What each adapter does once Threadkeep has hung up on it."""

import asyncio

from tests.frameworks.chat import Chat
from tests.frameworks.model import Reply, calls
from tests.support.waiting import until


async def test_what_an_adapter_does_after_a_stop(chat, framework, model, oracle, agent):
    async def let_the_agent_catch_up():
        await Chat(framework, model, oracle, agent.url).say("U1")

    deltas = [{"content": "A1"}, *calls("lookup", "C1").deltas]
    reply = await chat.stop("U1", Reply(deltas, "tool_calls", pause_after=1))
    if framework.after_stop == "stops":
        await asyncio.wait_for(reply.over.wait(), 20)
        assert not reply.is_complete
        return
    await let_the_agent_catch_up()
    reply.go_on.set()
    if framework.after_stop == "runs on":
        model.will("A2")
        await until(lambda: model.is_done)
        chat.assert_sent("U1 A1 C1 R1")
    else:
        await reply.over.wait()
        assert reply.is_complete
        await let_the_agent_catch_up()
        assert not any("R1" in prompt.said for prompt in model.prompts)
