import json
from uuid import UUID

import pytest

from tests.support import events as ev
from threadkeep.agui.context import INTERRUPTED, shown
from threadkeep.agui.recap import recap
from threadkeep.agui.tags import tagged, untagged


def test_a_call_without_a_result_is_answered_as_interrupted():
    messages = [ev.user("U1"), ev.caller("m", "c", '{"q": "cut'), ev.user("U2")]
    stand_in = ev.tool("c", INTERRUPTED, "c:interrupted")
    assert shown(messages) == [messages[0], ev.caller("m", "c", "{}"), stand_in, messages[2]]
    assert len(shown(messages[:2], open_calls={"c"})) == 2


def test_results_follow_their_calls_and_the_rest_is_left_out():
    activity = {"id": "p", "role": "activity", "activityType": "T", "content": {}}
    called, said = ev.caller("m", "c"), ev.assistant("a", "text")
    messages = [called, said, activity, ev.tool("c"), ev.tool("orphan"), ev.assistant("blank", "")]
    assert shown(messages) == [called, ev.tool("c"), said]


@pytest.mark.parametrize("blank", ["", " \n"])
def test_blank_answers_and_reasoning_that_leads_nowhere_are_left_out(blank):
    sealed = {"id": "r", "role": "reasoning", "content": "", "encryptedValue": "sealed"}
    first, second, answer = ev.user("U1"), ev.user("U2"), ev.assistant("a", "text")
    assert shown([first, sealed, ev.assistant("b", blank), second]) == [first, second]
    assert shown([first, sealed]) == [first]
    assert shown([first, sealed, ev.assistant("b", blank), answer]) == [first, sealed, answer]
    called = ev.caller("m", "c")
    assert shown([called | {"content": blank}], {"c"}) == [called | {"content": ""}]


@pytest.mark.parametrize("name", ["u1", "0198c3f2-7b1e-7c55-9a10-3d2f6b8e4a01", "", "a-b"])
def test_a_tag_can_be_undone_and_leaves_a_uuid_a_uuid(name):
    tag = "0123456789ab"
    assert tagged(name, tag) not in (name, tagged(name, "f" * 12))
    assert untagged(tagged(name, tag), tag) == name
    if len(name) == 36:
        assert UUID(tagged(name, tag)).version == UUID(name).version


@pytest.mark.parametrize("text", ["x", "\N{SNOWMAN}", '"'])
def test_a_recap_has_the_newest_text_that_fits(text):
    messages = [ev.user("old"), ev.assistant("a", text * 50_000 + "end"), ev.user("new")]
    told = recap(messages, 16_384)
    assert 16_000 < len(told.encode()) <= 16_384
    cut, newest = json.loads(told)
    assert cut["content"].endswith(f"{text}end")
    assert newest == {"role": "user", "content": "new"}
