"""One answer's outline, and the events that keep the stored one in step with it."""

from collections.abc import Callable

from threadkeep.agents.ai_sdk.stored import OUTLINE, Part
from threadkeep.agui.events import Event, Json, Message, original


class Outline:
    """Its parts are replaced and never altered, as events that hold them are encoded later."""

    def __init__(self, run_id: str, earlier: Message | None = None) -> None:
        """With `earlier`, which is a stored outline, it goes on from there."""
        content: Json = earlier["content"] if earlier else {"id": f"{run_id}.answer", "parts": []}
        self._name = original(earlier["id"]) if earlier else f"{run_id}.outline"
        self._run_id, self._refs = run_id, 0
        self._is_stored = earlier is not None
        self._changes: list[Json] = []
        self._id: str = content["id"]
        self._metadata: Json = content.get("metadata")
        self.parts: list[Part] = list(content["parts"])

    def new_ref(self) -> str:
        self._refs += 1
        return f"{self._run_id}.{self._refs}"

    def name(self, message_id: str) -> None:
        """A client would show an answer twice if its id changed."""
        if not self._is_stored:
            self._id = message_id

    def merge_metadata(self, metadata: Json) -> None:
        self._metadata = _merged(self._metadata, metadata)
        self._changes.append({"op": "add", "path": "/metadata", "value": self._metadata})

    def add(self, part: Part) -> int:
        self.parts.append(part)
        self._changes.append({"op": "add", "path": "/parts/-", "value": part})
        return len(self.parts) - 1

    def put(self, at: int, part: Part) -> None:
        if part != self.parts[at]:
            self.parts[at] = part
            self._changes.append({"op": "replace", "path": f"/parts/{at}", "value": part})

    def last(self, matches: Callable[[Part], bool], start: int = 0) -> int | None:
        places = reversed(range(start, len(self.parts)))
        return next((at for at in places if matches(self.parts[at])), None)

    def step_start(self, before: int | None = None) -> int:
        """The place after the last step's marker."""
        places = reversed(range(len(self.parts) if before is None else before))
        return next((at + 1 for at in places if self.parts[at]["type"] == "step-start"), 0)

    def drop_step(self) -> None:
        if (start := self.step_start()) < len(self.parts):
            del self.parts[start:]
            self._changes.append({"op": "replace", "path": "/parts", "value": list(self.parts)})

    def written(self) -> list[Event]:
        """The event for the changes so far. Send it before the messages of new parts."""
        changes, self._changes = self._changes, []
        ids = {"messageId": self._name, "activityType": OUTLINE}
        if self._is_stored:
            return [{"type": "ACTIVITY_DELTA", **ids, "patch": changes}] if changes else []
        self._is_stored = True
        metadata = {} if self._metadata is None else {"metadata": self._metadata}
        content = {"id": self._id, **metadata, "parts": list(self.parts)}
        return [{"type": "ACTIVITY_SNAPSHOT", **ids, "content": content}]


def _merged(old: Json, new: Json) -> Json:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
