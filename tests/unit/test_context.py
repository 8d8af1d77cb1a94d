from tests.support import events as ev
from threadkeep.agui.context import INTERRUPTED, shown

RULES = {"id": "rules", "role": "system", "content": "Be brief."}


def turn(n):
    return [
        ev.user(f"U{n}"),
        ev.caller(f"m{n}", f"c{n}"),
        ev.tool(f"c{n}"),
        ev.assistant(f"A{n}", "x"),
    ]


def test_the_cut_falls_between_turns_and_spares_instructions():
    messages = [RULES, *turn(1), *turn(2), *turn(3), ev.user("U4")]
    assert shown(messages, 0) == shown(messages, 7) == messages
    assert shown(messages, 6) == shown(messages, 5) == [RULES, *messages[5:]]


def test_this_turn_and_the_last_are_never_cut():
    assert shown([*turn(1), *turn(2), ev.user("U3")], 1) == [*turn(2), ev.user("U3")]


def test_a_call_without_a_result_is_answered_as_interrupted():
    messages = [ev.user("U1"), ev.caller("m", "c", '{"q": "cut'), ev.user("U2")]
    stand_in = ev.tool("c", INTERRUPTED, "c:interrupted")
    assert shown(messages, 0) == [messages[0], ev.caller("m", "c", "{}"), stand_in, messages[2]]
    assert len(shown(messages[:2], 0, open_calls={"c"})) == 2


def test_results_follow_their_calls_and_the_rest_is_left_out():
    activity = {"id": "p", "role": "activity", "activityType": "T", "content": {}}
    called, said = ev.caller("m", "c"), ev.assistant("a", "text")
    messages = [called, said, activity, ev.tool("c"), ev.tool("orphan"), ev.assistant("blank", "")]
    assert shown(messages, 0) == [called, ev.tool("c"), said]
