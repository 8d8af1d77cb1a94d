"""Each framework with the `--agent-reads` of its recipe, which spares the model any repetition."""

from tests.frameworks.chat import Chat
from tests.frameworks.model import calls


async def test_a_branch_is_told_once(framework, model, oracle, spawn):
    keep = await spawn("--agent-reads", framework.reads)
    chat = Chat(framework, model, oracle, keep.url, keep)

    def assert_sent_once(expected):
        chat.assert_sent(expected)
        prompt = model.prompts[-1]
        marks = [*prompt.said, *(mark for retold in prompt.retold for mark in retold)]
        assert len(marks) == len(set(marks)), f"sent {prompt}"

    await chat.say("U1", calls("lookup", "C1"), "A1")
    await chat.say("U2")
    await chat.regenerate("U2", "A2b")
    assert_sent_once("U1 C1 R1 A1 U2")
    await chat.say("U3")
    assert_sent_once("U1 C1 R1 A1 U2 A2b U3")
    await chat.stop("U4")
    await chat.say("U5")
    await chat.say("U6")
    chat.assert_sent("U1 C1 R1 A1 U2 A2b U3 A3 U4 A4 U5 A5 U6")
    await chat.roll_back("U4")
    await chat.say("U7")
    assert_sent_once("U1 C1 R1 A1 U2 A2b U3 A3 U7")
    await chat.assert_shows("U1 A1 U2 A2b U3 A3 U7 A7")


async def test_a_branch_keeps_more_than_a_recap_holds(framework, model, oracle, spawn):
    keep = await spawn("--agent-reads", framework.reads)
    chat = Chat(framework, model, oracle, keep.url, keep)
    await chat.say("U1", content="U1 " + "~ " * 16 * 1024)
    await chat.say("U2")
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 A1 U2")
