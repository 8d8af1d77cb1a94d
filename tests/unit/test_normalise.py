import pytest

from tests.support import events as ev
from tests.support.events import event
from tests.support.pure import normalised
from threadkeep.agui.events import NOTE, Violation
from threadkeep.agui.normalise import Normaliser


def test_thinking_becomes_reasoning_with_an_id_for_each_thought():
    names = ["START", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "END"]
    thought = [event(f"THINKING_{n}", **({"delta": "x"} if "CONTENT" in n else {})) for n in names]
    events = normalised(*thought, *thought)
    assert ev.kinds(events) == ev.kinds(ev.reasoning("r", "x")) * 2
    assert len({each["messageId"] for each in events}) == 4


def test_only_an_agent_from_before_1_0_may_call_its_reasoning_the_assistants():
    opener = event("REASONING_MESSAGE_START", messageId="r", role="assistant")
    assert normalised(ev.STARTED, opener)[1]["role"] == "reasoning"
    with pytest.raises(Violation, match="REASONING_MESSAGE_START: role"):
        normalised(ev.STARTED | {"protocolVersion": "1.0"}, opener)


def test_nulls_are_dropped_and_times_rounded_but_unknown_fields_stay():
    sent = ev.start("a", name=None, role=None, timestamp=1.6, future=None)
    assert normalised(sent) == [
        event("TEXT_MESSAGE_START", messageId="a", timestamp=2, future=None)
    ]
    assert normalised(event("CUSTOM", name="n", value=None))[0]["value"] is None


@pytest.mark.parametrize(
    ("key", "kind", "mime_type", "medium"),
    [
        ("data", "data", "image/png", "image"),
        ("url", "url", "text/csv", "document"),
        ("id", "file", "audio/wav", "audio"),
    ],
)
def test_binary_parts_become_media_parts(key, kind, mime_type, medium):
    part = {"type": "binary", "mimeType": mime_type, key: "v", "filename": "f"}
    [upgraded] = normalised(ev.result("c", [part]))[0]["content"]
    source = {"type": kind, "value": "v", "mimeType": mime_type}
    assert upgraded == {"type": medium, "source": source, "metadata": {"filename": "f"}}


def test_raw_events_are_dropped_unless_they_are_kept():
    events = [event("RAW", event={"prompt": 1}), ev.delta("a", "x", rawEvent={"prompt": 1})]
    assert normalised(*events) == [ev.delta("a", "x")]
    assert normalised(*events, keep_raw=True) == events


def test_an_agent_cannot_write_our_notes():
    assert NOTE not in normalised(ev.result("c") | {NOTE: {"after": "x"}})[0]


def test_a_character_cut_in_half_is_joined_and_a_stray_half_replaced():
    halves = [ev.delta("a", "x\ud83d"), ev.delta("b", "\ude00"), ev.delta("a", "\ude00\ud83d")]
    events = normalised(*halves, ev.end("a"), ev.state({"\ud800": "\udc00"}))
    assert [each.get("delta") for each in events[:4]] == ["x", "\ufffd", "😀", "\ufffd"]
    assert events[-1]["snapshot"] == {"\ufffd": "\ufffd"}


def test_nan_becomes_null():
    assert normalised(ev.state([float("nan"), float("inf")]))[0]["snapshot"] == [None, None]


@pytest.mark.parametrize(
    ("payload", "named"),
    [
        (b"{", "not JSON"),
        (b'"\xff"', "not JSON"),
        (b"[]", "JSON object"),
        (b"[" * 100_000, "nested deeper"),
        (b'{"type":"X","a":%b}' % (b"[" * 200 + b"]" * 200), "nested deeper"),
        (
            b'{"type":"TEXT_MESSAGE_CONTENT","messageId":"a","delta":1}',
            "TEXT_MESSAGE_CONTENT: delta",
        ),
        (b'{"type":"TOOL_CALL_START","toolCallId":"c"}', "TOOL_CALL_START: toolCallName"),
        (b'{"type":"STATE_DELTA","delta":[{"op":"add","path":"a","value":1}]}', r"delta\[0\].path"),
        (b'{"type":"TEXT_MESSAGE_CHUNK","delta":"x"}', "first chunk needs messageId"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_is_named(payload, named):
    normaliser = Normaliser("run", lambda _: None)
    with pytest.raises(Violation, match=named):
        normaliser.normalise(normaliser.parse(payload))
