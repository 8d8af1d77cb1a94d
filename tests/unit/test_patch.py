import copy
import json

import pytest
from hypothesis import given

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
