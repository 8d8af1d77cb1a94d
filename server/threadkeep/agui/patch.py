"""JSON Patch over values that are never altered, so that they can be shared."""

import copy
from collections.abc import Iterator
from itertools import islice

import jsonpatch
import jsonpointer

from threadkeep import limits
from threadkeep.agui import codec
from threadkeep.agui.events import Json

Patch = list[dict[str, Json]]

_FAILURES = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, LookupError, TypeError)
# Past this many changes, a list or object is replaced whole. Each costs more than many values.
_MOST_CHANGES = 500


class PatchFailed(Exception):
    """The patch does not fit the document. Its message quotes neither, and so may be logged."""


def apply(document: Json, patch: Patch) -> Json:
    """The patched document. Only containers on the patch's paths are copied."""
    box = {"": document}  # In a box, the root is a member like any other.
    copied = 0
    ours: dict[int, Json] = {}  # The containers that this patch has copied, and so may alter.
    for number, operation in enumerate(patch, 1):
        unfit = f"operation {number} ({operation['op']}) does not fit"
        try:
            paths = {key: f"/{operation[key]}" for key in _path_keys(operation)}
            if operation["op"] in ("move", "copy"):
                # A move is done in two steps, as removing an item shifts the path to the target.
                value = jsonpointer.resolve_pointer(box, paths["from"])
                if isinstance(value, jsonpointer.EndOfList):
                    raise PatchFailed(unfit)
                if operation["op"] == "move":
                    _apply_one(box, {"op": "remove", "path": paths["from"]}, ours)
                elif (copied := copied + len(codec.encode(value))) > limits.MESSAGE_BYTES:
                    raise limits.exceeded("What one patch copies", limits.MESSAGE_BYTES)
                else:
                    ours.clear()  # Some of them may now be in two places.
                operation = {"op": "add", "value": value}
            _apply_one(box, operation | paths, ours)
        except _FAILURES:
            raise PatchFailed(unfit) from None
    return box.get("")


def diff(old: Json, new: Json, path: str = "") -> Patch:
    """A patch from `old` to `new`, which is small where `new` grew out of `old`."""
    # Python alone would call 1, 1.0 and True equal.
    if old is new or (old == new and codec.encode(old) == codec.encode(new)):
        return []
    patch = list(islice(_changes(old, new, path), _MOST_CHANGES + 1))
    return patch if len(patch) <= _MOST_CHANGES else [{"op": "replace", "path": path, "value": new}]


def _changes(old: Json, new: Json, path: str) -> Iterator[dict[str, Json]]:
    # Clients refuse paths through these keys, which reach an object's prototype.
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and not any(key in old or key in new for key in ("__proto__", "constructor"))
    ):
        for key in old | new:
            at = f"{path}/{jsonpointer.escape(key)}"
            if key not in new:
                yield {"op": "remove", "path": at}
            elif key not in old:
                yield {"op": "add", "path": at, "value": new[key]}
            else:
                yield from diff(old[key], new[key], at)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(old):
            yield from diff(item, new[index], f"{path}/{index}")
        yield from ({"op": "add", "path": f"{path}/-", "value": v} for v in new[len(old) :])
    else:
        yield {"op": "replace", "path": path, "value": new}


def parts_of(path: str) -> list[str]:
    """The keys on a path. One that is no JSON Pointer has none."""
    try:
        return list(jsonpointer.JsonPointer(path).parts)
    except jsonpointer.JsonPointerException:
        return []


def _path_keys(operation: dict[str, Json]) -> tuple[str, ...]:
    return ("path", "from") if operation["op"] in ("move", "copy") else ("path",)


def _apply_one(box: dict[str, Json], operation: dict[str, Json], ours: dict[int, Json]) -> None:
    pointer = jsonpointer.JsonPointer(operation["path"])
    codec.check_nesting(operation.get("value"), len(pointer.parts) - 1)
    node: Json = box
    for part in pointer.parts[:-1]:
        key = pointer.get_part(node, part)
        if id(node[key]) not in ours:
            node[key] = copy.copy(node[key])
            ours[id(node[key])] = node[key]
        node = node[key]
    if operation["op"] in ("add", "replace") and "value" in operation:
        # The library would copy the value, and all that is in it.
        jsonpatch.JsonPatch([operation | {"value": None}]).apply(box, in_place=True)
        key = pointer.get_part(node, pointer.parts[-1])
        node[-1 if key == "-" and isinstance(node, list) else key] = operation["value"]
    else:
        jsonpatch.JsonPatch([operation]).apply(box, in_place=True)
