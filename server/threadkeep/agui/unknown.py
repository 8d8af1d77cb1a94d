"""Removes the members of AG-UI's unions that 1.0 does not have, as its processing rules ask.

A newer peer may send a new role, content part, patch operation or outcome. That is no error. An
optional field that holds one is removed, and so is an element of a list that depends on one. A
tag that is missing or no string is malformed, and stays for `shapes` to refuse.
"""

import unicodedata
from collections.abc import Callable, Container
from typing import Any, get_args

from ag_ui import core

from threadkeep.agui.events import TEXT_ROLES, Event, Json, omit

# Told what was removed, as in "the content part 'hologram'".
Tell = Callable[[str], None]


def _tags(union: Any, key: str) -> frozenset[str]:
    return frozenset(model.model_fields[key].default for model in get_args(get_args(union)[0]))


ROLES = _tags(core.Message, "role")
_PARTS = _tags(core.ContentPart, "type") | {"binary"}
_SOURCES = _tags(core.PartSource, "type")
_OPERATIONS = frozenset({"add", "remove", "replace", "move", "copy", "test"})
_OUTCOMES = {
    "RUN_FINISHED": _tags(core.RunFinishedOutcome, "type"),
    "SUBAGENT_FINISHED": _tags(core.SubagentFinishedOutcome, "type"),
}
_EVENT_ROLES = {
    "TEXT_MESSAGE_START": TEXT_ROLES,
    "TEXT_MESSAGE_CHUNK": TEXT_ROLES,
    "TOOL_CALL_RESULT": {"tool"},
}
_PATCHES = {"STATE_DELTA": "delta", "ACTIVITY_DELTA": "patch"}
_TAG_LENGTH = 40


class Stripper:
    """With `keeps_typos`, a tag such as "User" counts as malformed rather than as new."""

    def __init__(self, tell: Tell, *, keeps_typos: bool = False) -> None:
        self._tell, self._keeps_typos = tell, keeps_typos

    def event(self, event: Event) -> Event | None:
        """None if the event means nothing without what is unknown."""
        kind = event["type"]
        if kind in _EVENT_ROLES and not self._knows("role", event, "role", _EVENT_ROLES[kind]):
            event = omit(event, "role")
        if kind in _OUTCOMES:
            is_known = self._knows("outcome", event.get("outcome"), "type", _OUTCOMES[kind])
            return event if is_known else omit(event, "outcome")
        if kind in _PATCHES:
            return _keep(event, _PATCHES[kind], self._knows_operation)
        if kind == "TOOL_CALL_RESULT":
            return _keep(event, "content", self._knows_part)
        if kind == "MESSAGES_SNAPSHOT" and isinstance(event.get("messages"), list):
            return event | {"messages": self.messages(event["messages"])}
        if kind == "REASONING_ENCRYPTED_VALUE":
            is_known = self._knows("subtype", event, "subtype", ("message", "tool-call"))
            return event if is_known else None
        return event

    def messages(self, messages: list[Json]) -> list[Json]:
        return [self.message(each) for each in messages if self.knows_role(each)]

    def message(self, message: Json) -> Json:
        if isinstance(message, dict) and message.get("role") in ("user", "tool"):
            return _keep(message, "content", self._knows_part)
        return message

    def knows_role(self, message: Json) -> bool:
        return self._knows("message with the role", message, "role", ROLES)

    def _knows_part(self, part: Json) -> bool:
        if not self._knows("content part", part, "type", _PARTS):
            return False
        is_media = isinstance(part, dict) and part.get("type") not in ("text", "binary")
        return not is_media or self._knows(
            "part with the source", part.get("source"), "type", _SOURCES
        )

    def _knows_operation(self, operation: Json) -> bool:
        return self._knows("patch operation", operation, "op", _OPERATIONS)

    def _knows(self, noun: str, holder: Json, key: str, known: Container[str]) -> bool:
        tag = holder.get(key) if isinstance(holder, dict) else None
        if not isinstance(tag, str) or tag in known:
            return True
        if self._keeps_typos and _letters(tag[:_TAG_LENGTH]) in known:
            return True
        self._tell(f"the {noun} {tag[:_TAG_LENGTH]!r}")
        return False


def _letters(tag: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", tag).casefold()))


def _keep(holder: dict[str, Json], key: str, is_known: Callable[[Json], bool]) -> dict[str, Json]:
    items = holder.get(key)
    return holder | {key: [*filter(is_known, items)]} if isinstance(items, list) else holder
