"""Verifying, renaming, and what an agent's snapshot may do."""

import pytest

from tests.support import events as ev
from tests.support.events import event
from tests.support.pure import past_of, play, sent
from threadkeep.agui.events import Violation

U1, A1, U2 = ev.user("U1"), ev.assistant("A1", "first"), ev.user("U2")


@pytest.mark.parametrize(
    ("events", "named"),
    [
        ([ev.delta("a", "x")], "TEXT_MESSAGE_CONTENT: text message 'a' is not open"),
        ([ev.start("a"), ev.start("a")], "TEXT_MESSAGE_START: text message 'a' is open already"),
        (ev.call("c")[:1] * 2, "TOOL_CALL_START: tool call 'c' is open already"),
        ([event("STEP_FINISHED", stepName="s")], "STEP_FINISHED: step 's' is not open"),
        ([ev.start("a"), ev.FINISHED], "RUN_FINISHED came while text message 'a'"),
        ([ev.start("a"), ev.delta("a", "x", subagentRunId="s")], "subagentRunId differs"),
        ([event("SUBAGENT_FINISHED", subagentRunId="s")], "subagent 's' is not open"),
        (
            [event("SUBAGENT_STARTED", subagentRunId="s", name="n", parentSubagentRunId="p")],
            "parent",
        ),
    ],
)
def test_a_violation_names_its_event(events, named):
    with pytest.raises(Violation, match=named):
        play(events)


def test_reused_ids_are_renamed_and_mapped_back():
    turn = [ev.caller("m", "call_0"), ev.tool("call_0", message_id="r")]
    again = [*ev.call("call_0", "{}", parentMessageId="m"), ev.result("call_0", message_id="r")]
    messages = play(again, past_of(U1, *turn), [U2])[0].fold.messages
    assert messages[1:] == [
        ev.caller("m~tk2", "call_0~tk2"),
        ev.tool("call_0~tk2", message_id="r~tk2"),
    ]
    assert sent([U1, *turn], messages) == [U1, *turn, U2, *turn]


def test_one_id_for_two_kinds_or_two_calls_makes_two():
    events = [*ev.reasoning("x", "hm"), *ev.text("x", "hi"), *ev.text("U2", "mine")]
    events += [*ev.call("c", "1"), ev.result("c", message_id="c"), *ev.call("c", "2")]
    messages = play(events, inputs=[U2])[0].fold.messages
    assert len(set(ev.ids(messages))) == 7
    assert ev.contents(messages)[:4] == ["U2", "hm", "hi", "mine"]


def test_an_approved_call_that_is_announced_again_stays_one_call():
    past = past_of(U1, ev.caller("m", "c", '{"a":1}'), open_calls=frozenset("c"))
    fold = play([*ev.call("c", '{"a":', "1}"), ev.result("c")], past)[0].fold
    assert (fold.messages, fold.edits) == ([ev.tool("c")], {})
    assert play(ev.call("c", '{"a":2}'), past)[0].fold.edits == {
        "m": ev.caller("m", "c", '{"a":2}')
    }


def test_a_snapshot_removes_only_its_own_runs_output():
    events = [*ev.text("draft", "x"), ev.snapshot(ev.assistant("final", "y"))]
    fold = play(events, past_of(U1, A1), [U2])[0].fold
    assert (ev.ids(fold.messages), fold.edits) == (["U2", "final"], {})


def test_a_snapshot_never_speaks_for_the_user():
    restated = ev.snapshot(ev.user("summary"), ev.user("U1", "forged"), A1, ev.user("U2", "forged"))
    fold = play([restated], past_of(U1, A1), [U2])[0].fold
    assert (fold.messages, fold.edits) == ([U2], {})


def test_a_snapshot_updates_an_earlier_message_without_losing_its_fields():
    past = past_of(U1, A1 | {"encryptedValue": "e"})
    revised = ev.assistant("A1", "revised") | {"name": "n"}
    fold = play([ev.snapshot(U1, revised, U2)], past, [U2])[0].fold
    assert fold.edits == {"A1": A1 | {"name": "n", "encryptedValue": "e"}}
    assert sent(past.messages, fold) == [U1, revised | {"encryptedValue": "e"}, U2]


def test_a_snapshot_of_what_the_agent_was_shown_changes_nothing():
    history = [U1, ev.caller("m", "c", '{"cut'), ev.user("U"), ev.caller("m~tk1", "c~tk1")]
    history += [ev.tool("c~tk1")]
    echoed = ev.snapshot(*sent(history, [U2]))
    assert len(play([echoed], past_of(*history), [U2])[1]) == 1


def test_a_snapshot_of_the_past_under_new_ids_adds_only_what_is_new():
    restated = [
        ev.user("1", "U1"),
        ev.assistant("2", "first"),
        ev.user("3", "U2"),
        ev.assistant("4", "first"),
    ]
    assert ev.ids(play([ev.snapshot(*restated)], past_of(U1, A1), [U2])[0].fold.messages) == [
        "U2",
        "4",
    ]


def test_a_snapshot_spares_what_is_still_being_written():
    events = [
        ev.start("a"),
        ev.delta("a", "1"),
        ev.snapshot(ev.assistant("b", "x")),
        ev.delta("a", "2"),
    ]
    assert ev.contents(play(events)[0].fold.messages) == ["12", "x"]
