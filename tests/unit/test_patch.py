import copy
import json
from contextlib import suppress

import jsonpatch
import jsonpointer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import json_values
from threadkeep.agui import patch
from threadkeep.errors import Error


@given(json_values, json_values)
def test_a_diff_leads_exactly_to_the_new_value_and_leaves_the_old_alone(old, new):
    before = copy.deepcopy(old)
    patched = patch.apply(old, patch.diff(old, new))
    assert json.dumps(patched, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert old == before


def test_a_diff_of_something_that_grew_is_only_the_growth():
    assert patch.diff({"m": [1, 2]}, {"m": [1, 2, 3]}) == [
        {"op": "add", "path": "/m/-", "value": 3}
    ]


def test_what_changed_in_very_many_places_is_replaced_whole():
    rows = list(range(1000))
    assert patch.diff({"m": [0], "n": 1}, {"m": rows, "n": 1}) == [
        {"op": "replace", "path": "/m", "value": rows}
    ]


PATHS = st.sampled_from(["/a", "/a/0", "/a/-", "/a/0/x", "/b", "/b/0", "/b/-", "/b/0/x", "/b/x"])
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "add", "replace", "remove", "copy", "copy"]),
        "path": PATHS,
        "from": st.sampled_from(["/a", "/a/0", "/b"]),
        "value": st.builds(lambda: [{"x": 2}]),
    }
)


@given(st.lists(OPERATIONS, min_size=10, max_size=20))
def test_a_patch_shares_values_but_acts_as_if_it_copied_them(operations):
    document, fitting = {"a": [{"x": 1}], "b": []}, []
    expected = before = copy.deepcopy(document)
    for operation in operations:
        with suppress(jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
            expected = jsonpatch.apply_patch(expected, [copy.deepcopy(operation)])
            fitting.append(operation)
    assert patch.apply(document, fitting) == expected
    assert document == before
    assert all(operation["value"] == [{"x": 2}] for operation in fitting)


@pytest.mark.parametrize(
    "failing",
    [
        {"op": "remove", "path": "/b"},
        {"op": "add", "path": "/a/9", "value": 1},
        {"op": "add", "path": "/a/0/deeper/still", "value": 1},
        {"op": "test", "path": "/a", "value": 1},
        {"op": "copy", "from": "/a/-", "path": "/b"},
    ],
)
def test_a_patch_applies_whole_or_not_at_all(failing):
    document = {"a": [1]}
    with pytest.raises(patch.PatchFailed):
        patch.apply(document, [{"op": "add", "path": "/a/-", "value": 2}, failing])
    assert document == {"a": [1]}


def test_a_patch_that_doubles_its_document_over_and_over_is_refused():
    with pytest.raises(Error, match="limit"):
        patch.apply(["x" * 100], [{"op": "copy", "from": "", "path": "/-"}] * 60)
