"""What an agent's snapshot does to the history, and to the agent's own view."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import events as ev
from tests.support.pure import past_of, play, sent
from threadkeep.agui.window import shortened

U1, A1, U2 = ev.user("U1"), ev.assistant("A1", "first"), ev.user("U2")
PAST = [U1, A1]
THOUGHT = {"id": "r", "role": "reasoning", "content": "hm"}
STREAMED = [
    *ev.text("a", "Let me look."),
    *ev.call("c", '{"q":1}', parentMessageId="a"),
    ev.result("c", "found"),
    *ev.text("b", "Here it is."),
]
CALLED = ev.caller("a", "c", '{"q":1}')
LOOK, FOUND, HERE = (
    ev.assistant("a", "Let me look."),
    ev.tool("c", "found"),
    ev.assistant("b", "Here it is."),
)


def after(events, past=PAST):
    """The run's history, and what the agent is sent next."""
    fold = play(events, past_of(*past), [U2])[0].fold
    assert fold.edits == {}
    return fold.messages[1:], sent(past, fold)


def under(name, message):
    return message | {"id": name}


@pytest.mark.parametrize(
    "restated",
    [
        [under("1", LOOK | CALLED), under("2", FOUND), under("3", HERE)],
        [LOOK, under("x", CALLED), FOUND, HERE],
        [CALLED | {"content": "Let me look.\n\nHere it is."}, FOUND],
        [under("x", CALLED), FOUND, ev.assistant("y", "Let me look. Here it is.")],
        [LOOK | CALLED, FOUND, ev.assistant("b", "Here"), ev.assistant("b2", " it is.")],
        [
            ev.assistant("1", "Let me"),
            under("2", CALLED),
            FOUND,
            ev.assistant("3", "look.Here it is."),
        ],
        [LOOK | ev.caller("a", "other", '{"q":1}'), FOUND | {"toolCallId": "other"}, HERE],
        [HERE, LOOK | CALLED, FOUND],
    ],
    ids=[
        "renamed",
        "call apart",
        "joined",
        "joined anew",
        "split",
        "recut",
        "call renamed",
        "moved",
    ],
)
def test_renaming_and_regrouping_change_only_the_agents_view(restated):
    snapshot = ev.snapshot(*PAST, U2, *restated)
    for events in ([*STREAMED, snapshot], [*STREAMED, snapshot, snapshot]):
        assert after(events) == ([LOOK | CALLED, FOUND, HERE], [*PAST, U2, *restated])


def test_a_streamed_result_outlasts_a_snapshot_that_omits_it():
    whole = [LOOK | CALLED, FOUND, HERE]
    assert after([*STREAMED, ev.snapshot(*PAST, U2, LOOK | CALLED, HERE)]) == (
        whole,
        [*PAST, U2, *whole],
    )
    history, view = after([*STREAMED, ev.snapshot(*PAST, U2, HERE)])
    assert (history, view) == ([CALLED, FOUND, HERE], [*PAST, U2, HERE])


@pytest.mark.parametrize("name", ["b", "new"])
def test_a_guardrail_rewrites_its_own_runs_text(name):
    safe = ev.assistant(name, "I cannot say.")
    history, view = after([*ev.text("b", "the secret"), ev.snapshot(*PAST, U2, safe)])
    assert (history, view) == ([safe], [*PAST, U2, safe])


@pytest.mark.parametrize("role", ["user", "assistant", "system"])
def test_a_summary_is_for_the_agent_alone(role):
    summary = {"id": "s", "role": role, "content": "So far, so good."}
    assert after([*ev.text("b", "Here it is."), ev.snapshot(summary, U2, HERE)]) == (
        [HERE],
        [summary, U2, HERE],
    )


def test_a_redaction_of_earlier_turns_is_for_the_agent_alone():
    past = [U1, CALLED, FOUND, A1]
    redacted = [ev.user("U1", "[name]"), ev.caller("a", "c"), ev.tool("c", "[cleared]")]
    redacted += [ev.assistant("A1", "[gone]"), ev.user("U2", "[mail]")]
    assert after([ev.snapshot(*redacted)], past) == ([], redacted)


def test_an_echo_of_a_shortened_result_changes_nothing():
    past = [U1, CALLED, ev.tool("c", "x" * 10_000)]
    echo = ev.snapshot(U1, CALLED, ev.tool("c", shortened("x" * 10_000)), U2)
    assert after([echo], past) == ([], [*past, U2])


def test_reasoning_goes_with_its_answer():
    past = [U1, THOUGHT, A1]
    assert after([ev.snapshot(U1, A1, U2)], past)[1] == [*past, U2]
    assert after([ev.snapshot(U1, U2, HERE)], past)[1] == [U1, U2, HERE]


def test_reasoning_follows_its_answer_to_a_new_place():
    other = ev.assistant("A0", "other")
    view = after([ev.snapshot(U1, A1, other, U2)], [U1, other, THOUGHT, A1])[1]
    assert view == [U1, THOUGHT, A1, other, U2]


def test_reasoning_is_not_lost_with_a_blank_answer_that_was_never_sent():
    past = [U1, THOUGHT, ev.assistant("blank", " "), A1]
    assert after([ev.snapshot(U1, A1, U2)], past)[1] == [U1, THOUGHT, A1, U2]


@pytest.mark.parametrize("name", [FOUND["id"], "renamed"])
def test_a_result_may_come_before_its_call(name):
    snapshot = ev.snapshot(U1, under(name, FOUND), CALLED, U2)
    assert after([snapshot], [U1, CALLED, FOUND])[1] == [U1, CALLED, under(name, FOUND), U2]


def test_what_a_snapshot_leaves_out_stays_as_the_one_before_left_it():
    cleared = under("renamed", ev.tool("c", "[cleared]"))
    snapshots = [ev.snapshot(U1, CALLED, cleared, U2), ev.snapshot(U1, CALLED, U2)]
    assert after(snapshots, [U1, CALLED, FOUND])[1] == [U1, CALLED, cleared, U2]

    rethought = {"id": "r2", "role": "reasoning", "content": "aha"}
    snapshots = [ev.snapshot(U1, A1, rethought, HERE, U2), ev.snapshot(U1, A1, HERE, U2)]
    assert after(snapshots, [U1, THOUGHT, A1, HERE])[1] == [U1, A1, rethought, HERE, U2]


def test_a_snapshot_of_a_part_loses_nothing_if_a_whole_one_follows():
    past = [U1, THOUGHT, CALLED, FOUND]
    assert after([ev.snapshot(U2), ev.snapshot(U1, CALLED, U2)], past)[1] == [*past, U2]


def test_an_answer_that_repeats_a_trimmed_one_is_still_new():
    again = ev.assistant("A2", "first")
    assert after([ev.snapshot(U2, again)]) == ([again], [U2, again])


def test_text_goes_on_under_the_id_that_a_snapshot_gave_it():
    events = [*ev.text("a", "One"), ev.snapshot(*PAST, U2, ev.assistant("z", "One"))]
    history, view = after([*events, *ev.text("z", ", two")])
    assert (history, view[-1]) == ([ev.assistant("a", "One, two")], ev.assistant("z", "One, two"))


@settings(max_examples=300, derandomize=True)
@given(st.data())
def test_the_view_is_the_last_snapshot_and_history_keeps_what_was_streamed(data):
    past = [m for n in range(3) for m in (ev.user(f"u{n}"), ev.assistant(f"a{n}", f"text {n}"))]
    earlier = data.draw(st.lists(st.sampled_from(past), unique_by=lambda m: m["id"]))
    for at in data.draw(st.sets(st.integers(0, len(earlier)), max_size=2)):
        earlier.insert(at, ev.assistant(f"summary{at}", f"summary {at}"))
    changes = st.sampled_from([{}, {"content": "redacted"}, {"id": "renamed"}])
    earlier = [
        m | {key: f"{value} {m['id']}" for key, value in data.draw(changes).items()}
        for m in earlier
    ]
    restated = [*earlier, U2, LOOK | CALLED, FOUND, HERE]
    assert after([*STREAMED, ev.snapshot(*restated)], past) == (restated[-3:], restated)
