"""Every scenario on every framework, with Threadkeep on its defaults. `prompts` explains U1 and A1.

Each test's docstring is its row in docs/frameworks.md.
"""

from uuid import uuid4

from tests.frameworks.chat import Chat
from tests.frameworks.model import Reply, calls, says
from tests.frameworks.prompts import photo
from tests.support import events as ev

BUDGET = 400 * 1024


def turns(count):
    return " ".join(f"U{number} A{number}" for number in range(1, count + 1))


async def test_conversation(chat):
    """Conversation: six turns reach the model in order, and history has each of them once."""
    for number in range(1, 7):
        await chat.say(f"U{number}")
        chat.assert_sent(f"{turns(number - 1)} U{number}")
    await chat.assert_shows(turns(6))


async def test_tools(chat):
    """Tools: each call is followed by its result, in later turns and on a new branch."""
    await chat.say("U1", calls("lookup", "C1"), "A1")
    chat.assert_sent("U1 C1 R1")
    await chat.say("U2")
    chat.assert_sent("U1 C1 R1 A1 U2")
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 C1 R1 A1 U2")
    await chat.say("U3", calls("lookup", "C2"), calls("lookup", "C3"), "A3")
    chat.assert_sent("U1 C1 R1 A1 U2 A2b U3 C2 R2 C3 R3")
    await chat.assert_shows("U1 A1 U2 A2b U3 A3")


async def test_parallel_tools(chat, model, framework):
    """Parallel tools: text and two calls in one answer are each sent once."""
    both = calls("lookup", "C1", "C2")
    both.deltas.insert(0, {"content": "A0"})
    await chat.say("U1", both, "A1")
    await chat.say("U2")
    await chat.regenerate("U2", "A2b")
    # Frameworks differ in how they order calls and results.
    expected = framework.keeps(["U1", "A0", "C1", "C2", "R1", "R2", "A1", "U2"])
    for prompt in model.prompts[-2:]:
        story = [mark for mark in prompt.story if mark[0] != "C"]
        assert sorted(story) == sorted(mark for mark in expected if mark[0] != "C")
    await chat.assert_shows("U1 A0 A1 U2 A2b")


async def test_state(chat, model, framework):
    """State: the model is told what a tool or the client set, and a rollback takes it back."""
    await chat.say("U1", framework.paints("S1"), "A1")
    await chat.say("U2", framework.paints("S2"), "A2")
    await chat.say("U3")
    assert (model.prompts[-1].state, chat.state["colour"]) == ("S2", "S2")
    await chat.roll_back("U2")
    await chat.say("U4")
    assert (model.prompts[-1].state, chat.state["colour"]) == ("S1", "S1")
    chat.state["colour"] = "S3"
    await chat.say("U5")
    assert model.prompts[-1].state == "S3"


async def test_approval(chat, program):
    """Approval: after a reload it is given, the tool runs once, and its real result is kept."""
    await chat.say("U1", calls("refund", "C1"))
    await chat.reload()
    assert "refunded" not in program.output
    await chat.approve("A1")
    chat.assert_sent("U1 C1 R1")
    await chat.say("U2")
    chat.assert_sent("U1 C1 R1 A1 U2")
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 C1 R1 A1 U2")
    assert program.output.count("refunded") == 1
    await chat.assert_shows("U1 A1 U2 A2b")


async def test_two_approvals(chat, model, program):
    """Two approvals in one turn: each tool runs once, and the model gets both results."""
    await chat.say("U1", calls("refund", "C1", "C2"))
    await chat.approve("A1")
    # Mastra asks about one call at a time.
    if chat.interrupts:
        await chat.approve()
    assert sorted(model.prompts[-1].said) == ["C1", "C2", "R1", "R2", "U1"]
    assert program.output.count("refunded") == 2
    await chat.assert_shows("U1 A1")


async def test_abandoned_approval(chat, model, program, framework):
    """Abandoned approval: a new message is heard instead, and the tool never runs."""
    await chat.say("U1")
    await chat.say("U2", calls("refund", "C1"))
    await chat.say("U3")
    await chat.say("U4")
    # Mastra does not stream a call until it is approved.
    story = [mark for mark in model.prompts[-1].story if mark != "C1"]
    expected = ["U1", "A1", "U2", "U3", "A3", "U4"]
    assert story == (expected[3:] if framework.window else expected)
    assert "refunded" not in program.output


async def test_frontend_tools(chat, model):
    """Frontend tools: the client's result reaches the model, and stays in later turns."""
    await chat.say("U1", calls("pick", "C1"))
    await chat.reload()
    model.will("A1")
    await chat.send(*chat.results("R1"))
    chat.assert_sent("U1 C1 R1")
    await chat.say("U2")
    chat.assert_sent("U1 C1 R1 A1 U2")
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 C1 R1 A1 U2")


async def test_late_result(chat, model):
    """Late result: a frontend tool's result reaches the model also after a side question."""
    await chat.say("U1", calls("pick", "C1"))
    results = chat.results("R1")
    await chat.say("U2")
    model.will("A3")
    await chat.send(*results)
    assert {"U2", "A2", "R1"} <= set(model.prompts[-1].story)
    await chat.say("U4")
    assert {"R1", "A3", "U4"} <= set(model.prompts[-1].story)


async def test_call_by_the_client(chat, model):
    """Call by the client: the model gets the result of a frontend tool that the page ran itself."""
    await chat.say("U1")
    call_id = uuid4().hex
    model.will("A2")
    await chat.send(
        ev.caller(uuid4().hex, call_id, '{"key": "C1"}', "pick"), ev.tool(call_id, "R1")
    )
    assert {"U1", "A1", "R1"} <= set(model.prompts[-1].story)


async def test_stop(chat, model):
    """Stop: after a stop at token 4 of 32, the model is sent those four tokens, in place."""
    await chat.turns(3)
    reply = await chat.stop("U4")
    # An adapter that runs on has the whole answer before the next message.
    reply.go_on.set()
    await reply.over.wait()
    await chat.say("U5")
    chat.assert_sent(f"{turns(4)} U5")
    assert "A4 token2 token3 token4" in model.prompts[-1].text
    await chat.say("U6")
    chat.assert_sent(f"{turns(5)} U6")
    assert not any("token5" in prompt.text for prompt in model.prompts)


async def test_quick_send_after_stop(chat, model):
    """Quick send after a stop: the same, while the stopped model call may still be open."""
    await chat.say("U1")
    reply = await chat.stop("U2")
    await chat.say("U3")
    chat.assert_sent("U1 A1 U2 A2 U3")
    reply.go_on.set()
    await reply.over.wait()
    await chat.say("U4")
    chat.assert_sent(f"{turns(3)} U4")
    assert not any("token5" in prompt.text for prompt in model.prompts)
    await chat.assert_shows(turns(4))


async def test_stop_in_a_call(chat, model):
    """Stop in a call: half of a call's arguments do not break the next turn."""
    await chat.say("U1")
    deltas = [{"content": "A2"}, *calls("lookup", "C1").deltas]
    await chat.stop("U2", Reply(deltas, "tool_calls", pause_after=3))
    await chat.say("U3")
    assert model.prompts[-1].story[-3:] == ["U2", "A2", "U3"]


async def test_rollback(chat):
    """Rollback: the model is sent the turns before that point, and none after it."""
    await chat.turns(3)
    await chat.roll_back("U2")
    await chat.say("U4")
    chat.assert_sent("U1 A1 U4")
    await chat.say("U5")
    chat.assert_sent("U1 A1 U4 A4 U5")


async def test_undo(chat):
    """Undo: a cancelled rollback brings its turns back, without those made since."""
    await chat.turns(3)
    await chat.roll_back("U2")
    await chat.say("U4")
    await chat.call("CancelRollback")
    await chat.assert_shows(turns(3))
    await chat.say("U5")
    chat.assert_sent(f"{turns(3)} U5")


async def test_regenerate(chat):
    """Regenerate: the model is sent what it was sent before, and then only the new answer."""
    await chat.turns(2)
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 A1 U2")
    await chat.say("U3")
    chat.assert_sent("U1 A1 U2 A2b U3")


async def test_switch_back(chat):
    """Switch back: after five turns and a regenerate, the first branch is still whole."""
    await chat.turns(5)
    first = (await chat.call("GetThread")).thread.head_run_id
    await chat.regenerate("U5", "A5b")
    await chat.call("SwitchBranch", run_id=first)
    await chat.assert_shows(turns(5))
    await chat.say("U6")
    chat.assert_sent(f"{turns(5)} U6")


async def test_edit(chat):
    """Edit: the changed message replaces the old one and all that followed it."""
    await chat.turns(3)
    chat.go_back("U2")
    await chat.say("U2b")
    chat.assert_sent("U1 A1 U2b")
    await chat.say("U4")
    chat.assert_sent("U1 A1 U2b A2b U4")


async def test_twenty_turns(chat):
    """Twenty turns: a regenerate sends them all."""
    await chat.turns(20)
    await chat.regenerate("U20", "A20b")
    chat.assert_sent(f"{turns(19)} U20")


async def test_queue(chat, model):
    """Queue: two messages sent during an answer run in order, each after the last answer."""
    model.will(first := says("A1", pause_after=0), "A2", "A3")
    run = chat.start(chat.user("U1"))
    await run.joined.wait()
    await chat.enqueue("U2")
    await chat.enqueue("U3")
    first.go_on.set()
    await chat.finish(run)
    await chat.let_queue_run()
    chat.assert_sent("U1 A1 U2 A2 U3")
    await chat.assert_shows(turns(3))


async def test_queue_behind_approval(chat):
    """Queue behind an approval: the message is held until the approved turn is over."""
    await chat.say("U1", calls("refund", "C1"))
    await chat.enqueue("U2")
    assert (await chat.call("ListQueue")).held
    await chat.approve("A1", "A2")
    await chat.let_queue_run()
    chat.assert_sent("U1 C1 R1 A1 U2")


async def test_import(chat):
    """Import: a conversation that came with the first request is sent, also in the next turn."""
    call_id = uuid4().hex
    chat.messages = [
        chat.user("U1"),
        ev.caller(uuid4().hex, call_id, '{"key": "C1"}', "lookup"),
        ev.tool(call_id, "R1"),
        ev.assistant(uuid4().hex, "A1"),
    ]
    await chat.say("U2")
    chat.assert_sent("U1 C1 R1 A1 U2")
    await chat.say("U3")
    chat.assert_sent("U1 C1 R1 A1 U2 A2 U3")


async def test_photos(chat):
    """Photos: the model gets the same bytes in later turns, after a reload and on a regenerate."""

    def with_photo(text, mark):
        source = {"type": "data", "value": photo(mark), "mimeType": "image/png"}
        return [{"type": "text", "text": text}, {"type": "image", "source": source}]

    await chat.say("U1", content=with_photo("U1", "P1"))
    chat.assert_sent("U1 P1")
    await chat.reload()
    await chat.say("U2", content=with_photo("U2", "P2"))
    chat.assert_sent("U1 P1 A1 U2 P2")
    await chat.regenerate("U2", "A2b")
    chat.assert_sent("U1 P1 A1 U2 P2")
    assert "P2" in chat.model.prompts[-1].said
    await chat.assert_shows("U1 A1 U2 A2b")


async def test_size_budget(chat, model):
    """Past the size budget: the newest turns are sent with no gap, and history keeps them all."""
    for number in range(1, 11):
        await chat.say(f"U{number}", content=f"U{number} " + "~ " * (BUDGET // 16))
    await chat.regenerate("U10", "A10b")
    for prompt in model.prompts[-2:]:
        assert len(prompt.story) >= 2
        assert prompt.story == f"{turns(9)} U10".split()[-len(prompt.story) :]
    # An agent with a memory may have had more, until the regenerate gave it a new thread id.
    assert len(model.prompts[-1].text) < 1.1 * BUDGET
    await chat.assert_shows(f"{turns(9)} U10 A10b")


async def test_two_users(framework, model, oracle, keep):
    """Two users: the same thread id and message ids mix up nothing, and lose nothing."""
    ann, bob = (
        Chat(framework, model, oracle, keep.url, keep, forwardedProps={"userId": name})
        for name in ("ann", "bob")
    )
    bob.thread_id = bob.id_prefix = ann.thread_id
    await ann.turns(2)
    await bob.say("U1b")
    bob.assert_sent("U1b")
    await ann.say("U3")
    ann.assert_sent("U1 A1 U2 A2 U3")
    await bob.say("U2b")
    bob.assert_sent("U1b A1b U2b")
