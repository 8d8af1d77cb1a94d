"""JSON to protobuf and back is the identity."""

import json
from typing import get_args

import pytest
from ag_ui import core
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.strategies import json_objects, json_values, words
from threadkeep.agui import codec
from threadkeep.api.handlers import mapping
from threadkeep.errors import Error, Reason
from threadkeep.v1 import errors_pb2, events_pb2, messages_pb2

MODELS = get_args(get_args(core.Event)[0])


def instances(schema, definitions, unknown):
    """Values of a JSON Schema, as far as the official models use it."""

    def of(part):
        return st.deferred(lambda: instances(part, definitions, unknown))

    if "$ref" in schema:
        return of(definitions[schema["$ref"].rpartition("/")[2]])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return st.one_of([of(each) for each in choices if unknown or each != {"type": "null"}])
    if "const" in schema or "enum" in schema:
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    if "properties" in schema:
        fields = {name: of(part) for name, part in schema["properties"].items()}
        needed = {*schema.get("required", ())} | {
            n for n, p in schema["properties"].items() if "const" in p
        }
        optional = {name: fields.pop(name) for name in list(fields) if name not in needed}
        return st.fixed_dictionaries(fields, optional=optional | unknown)
    if schema.get("type") == "array":
        return st.lists(of(schema["items"]), min_size=int(not unknown), max_size=2)
    simple = {"string": words, "boolean": st.booleans(), "null": st.none(), "object": json_objects}
    return (simple | {"integer": st.integers(0, 2**53)}).get(schema.get("type"), json_values)


def of_model(model, **unknown):
    schema = model.model_json_schema(by_alias=True)
    return instances(schema, schema.get("$defs", {}), unknown)


def over_the_wire(event):
    data = events_pb2.Event(**mapping.event_to_fields(event)).SerializeToString()
    return events_pb2.Event.FromString(data)


def same(one, other):
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def test_there_is_an_arm_for_each_of_the_31_events():
    arms = {field.name for field in events_pb2.Event.DESCRIPTOR.oneofs_by_name["kind"].fields}
    assert arms == {kind.value.lower() for kind in core.EventType} | {"unknown"}
    assert len(MODELS) == 31


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=25)
@given(data=st.data())
def test_every_event_comes_back_the_same(model, data):
    event = data.draw(of_model(model, futureField=json_values, extraJson=json_values))
    assert same(mapping.event_to_json(over_the_wire(event)), event)


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15)
@given(data=st.data())
def test_every_field_of_the_protocol_has_a_typed_field(model, data):
    assert "extra_json" not in str(over_the_wire(data.draw(of_model(model))))


@settings(max_examples=50)
@given(of_model(core.RunAgentInput, futureField=json_values))
def test_a_run_input_comes_back_the_same(run_input):
    fields = mapping.to_fields(run_input, messages_pb2.RunAgentInput.DESCRIPTOR)
    assert same(mapping.to_json(messages_pb2.RunAgentInput(**fields)), run_input)


@given(st.sampled_from(["NEW", "UNKNOWN", "run_started", ""]), json_objects, json_values)
def test_an_unknown_event_comes_back_the_same(kind, fields, timestamp):
    event = fields | {"type": kind, "timestamp": timestamp}
    assert over_the_wire(event).unknown.type == kind
    assert same(mapping.event_to_json(over_the_wire(event)), event)


def test_open_json_keeps_its_numbers_order_and_depth():
    text = b'{"z":1,"y":1.0,"x":123456789012345678901234567890,"w":' + b"[" * 90 + b"]" * 90 + b"}"
    event = over_the_wire({"type": "STATE_SNAPSHOT", "snapshot": codec.parse(text)})
    assert event.state_snapshot.snapshot_json.encode() == text


def test_bad_json_names_its_field():
    run_input = messages_pb2.RunAgentInput(messages=[{}, {"metadata_json": "{"}])
    with pytest.raises(Error, match=r"input\.messages\[1\]\.metadata_json: not JSON"):
        mapping.to_json(run_input, "input")


def test_the_reasons_are_those_of_the_proto():
    names = {f"ERROR_REASON_{name}" for name in (*Reason.__members__, "UNSPECIFIED")}
    assert set(errors_pb2.ErrorReason.keys()) == names
