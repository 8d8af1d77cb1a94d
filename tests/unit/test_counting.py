import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import events as ev
from threadkeep import counting, limits
from threadkeep.api.handlers import mapping
from threadkeep.counting import Count
from threadkeep.errors import Error
from threadkeep.v1.messages_pb2 import RunAgentInput

TEXT = st.text('\\",[]{} :aé\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
)


def values_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(values_in, inner))


def finish(coroutine):
    """It awaits nothing but pauses."""
    for _ in coroutine.__await__():
        pass


@given(VALUES, st.integers(1, 40), st.sampled_from([None, 1]))
def test_json_is_counted_exactly_however_it_is_cut(value, size, indent):
    data = json.dumps(value, indent=indent, ensure_ascii=False).encode()
    with patch.object(counting, "_SLICE_BYTES", size):
        with patch.object(limits, "REQUEST_VALUES", values_in(value)):
            finish(Count().json(data))
        with (
            patch.object(limits, "REQUEST_VALUES", values_in(value) - 1),
            pytest.raises(Error, match="JSON values"),
        ):
            finish(Count().json(data))


def test_values_cannot_hide_in_utf_16(monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_VALUES", 50)
    data = json.dumps(["\u2200", *[0] * 100], ensure_ascii=False).encode("utf-16")
    with pytest.raises(Error, match="JSON values"):
        finish(Count().json(data))


@given(st.binary(max_size=60))
def test_any_bytes_can_be_counted(data):
    finish(Count().protobuf(data, RunAgentInput.DESCRIPTOR))
    finish(Count().json(data))


@pytest.mark.parametrize(("limit", "most"), [("REQUEST_MESSAGES", 3), ("REQUEST_PARTS", 5)])
def test_protobuf_and_json_have_the_same_messages_and_parts(monkeypatch, limit, most):
    text = {"type": "text", "text": "x"}
    run_input = {
        "messages": [ev.user("U", [text, text]), ev.caller("A", "c"), ev.tool("c")],
        "tools": [{"name": "pick", "description": ""}],
        "context": [{"description": "", "value": ""}],
    }
    message = RunAgentInput(**mapping.to_fields(run_input, RunAgentInput.DESCRIPTOR))
    for count in (
        lambda: Count().run_input(run_input),
        lambda: finish(Count().protobuf(message.SerializeToString(), message.DESCRIPTOR)),
    ):
        monkeypatch.setattr(limits, limit, most)
        count()
        monkeypatch.setattr(limits, limit, most - 1)
        with pytest.raises(Error, match=f"limit of {most - 1} "):
            count()
