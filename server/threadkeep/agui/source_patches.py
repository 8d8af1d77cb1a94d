"""An agent's patch to the inside of a source, which the agent has as `data` and we as `url`."""

import jsonpointer

from threadkeep.agui import codec, patch
from threadkeep.agui.attachments import as_inline, has_references, with_url_sources
from threadkeep.agui.events import Json


def fitted(state: Json, changes: patch.Patch) -> patch.Patch:
    """A patch that does to our state what this one does to the agent's."""
    paths = (each[key] for each in changes for key in ("path", "from") if key in each)
    if not any(_is_in_source(state, path) for path in paths):
        return changes
    if not has_references(codec.encode([state, changes])):
        return changes
    try:
        agents = patch.apply(codec.decode(as_inline(codec.encode(state), bool)), changes)
    except patch.PatchFailed:
        return changes
    return patch.diff(state, with_url_sources(agents))


def _is_in_source(state: Json, path: Json) -> bool:
    parent, _, key = str(path).rpartition("/")
    if key not in ("type", "value", "data"):
        return False
    try:
        holder = jsonpointer.resolve_pointer(state, parent)
    except jsonpointer.JsonPointerException:
        return False
    return isinstance(holder, dict) and holder.get("type") in ("url", "data", "binary")
