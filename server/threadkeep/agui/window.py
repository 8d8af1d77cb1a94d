"""Keeps what the agent is sent within a size.

A cut is deep, and holds for the runs that follow. So the start of the agent's input stays the same
for many turns, and a model provider's prompt cache goes on working.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from threadkeep.agui import codec
from threadkeep.agui.agent_view import AgentView, Held
from threadkeep.agui.attachments import Reference
from threadkeep.agui.events import Json, Message, calls_of, is_spoken

LONG_RESULT = 4096
_GAP = " characters of this tool result were left out here.]"


class Limits(NamedTuple):
    """Each is 0 for no limit."""

    text_bytes: int = 0
    attached_bytes: int = 0
    spoken: int = 0


class Cut(NamedTuple):
    made_in: int
    # The key of the first message that was kept, and its run.
    start: str
    start_run: int


class Window(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run was spared of its branch. Numbers are those of runs."""

    # The view holds nothing from before this run, but for instructions.
    first: int = 0
    cut: Cut | None = None
    omitted: int = 0
    # Before these runs, long results are shortened, and subagents' messages are left out.
    shortened: int = 0
    thinned: int = 0
    # The limits that called for all this.
    limits: Limits | None = None


class Fitted(NamedTuple):
    window: Window
    messages: list[Message]
    # The keys of the subagents' messages that were left out.
    thinned: set[str]


def fit(view: AgentView, window: Window, limits: Limits, number: int) -> Fitted:
    """Cut the view for a run, if that takes more than the window before it did."""
    before = window
    held, messages = _through(view, window)
    if limits.text_bytes and len(codec.encode(messages)) > limits.text_bytes:
        turn = next((h.run for h in reversed(held) if _opens_turn(h)), 0)
        for step in ("shortened", "thinned"):
            if sum(map(_text_bytes, messages)) > limits.text_bytes:
                window = replace(window, **{step: turn})
                held, messages = _through(view, window)
    if start := _first_kept(held, messages, limits):
        cut = Cut(number, held[start].key, held[start].run)
        window = replace(window, cut=cut, omitted=window.omitted + view.cut(cut.start))
        held, messages = _through(view, window)
    first = min((h.run for h in held if not h.is_instruction), default=number)
    if (
        window.cut and first <= window.cut.made_in
    ):  # Its start must be found, even if removed since.
        first = min(first, window.cut.start_run)
    window = replace(window, first=first, limits=limits if window != before else window.limits)
    return Fitted(window, messages, _thinned(view, window))


def shortened(text: str, most: int = LONG_RESULT) -> str:
    if len(text) <= most + 2 * len(_GAP):
        return text
    return f"{text[: most // 2]}\n[{len(text) - most}{_GAP}\n{text[-most // 2 :]}"


def was_shortened(content: Json) -> bool:
    return any(_GAP in text for text in _texts(content))


def _part_bytes(part: Json) -> int:
    """The size of the attachment that a content part holds."""
    source = part.get("source")
    if not isinstance(source, dict):
        return 0
    if reference := Reference.parse(source.get("value")):
        return reference.size
    return len(source["value"]) * 3 // 4 if source.get("type") == "data" else 0


def _through(view: AgentView, window: Window) -> tuple[list[Held], list[Message]]:
    thinned = _thinned(view, window)
    unsent = None if view.is_verbatim else "activity"
    held = [h for h in view if h.stored["role"] != unsent and h.stored["id"] not in thinned]
    return held, [
        _short_result(h.message)
        if h.run < window.shortened and h.stored["role"] == "tool"
        else h.message
        for h in held
    ]


def _thinned(view: AgentView, window: Window) -> set[str]:
    """A result goes with its call, whoever is said to have written it."""
    keys: set[str] = set()
    calls: set[str] = set()
    for held in view if window.thinned else ():
        message = held.stored
        if message["role"] in ("tool", "activity"):
            if message.get("toolCallId") in calls:
                keys.add(held.key)
        elif held.run < window.thinned and "subagentRunId" in message:
            keys.add(held.key)
            calls.update(call["id"] for call in calls_of(message))
    return keys


def _opens_turn(held: Held) -> bool:
    """A user message that only a snapshot had, such as a summary, does not."""
    return held.is_in_history and held.stored["role"] == "user"


def _short_result(result: Message) -> Message:
    content = result["content"]
    if isinstance(content, str):
        return result | {"content": shortened(content)}
    parts = [p | {"text": shortened(p["text"])} if p["type"] == "text" else p for p in content]
    return result | {"content": parts}


def _first_kept(held: list[Held], messages: list[Message], limits: Limits) -> int:
    turns = [at for at, each in enumerate(held) if _opens_turn(each)]
    if not turns:
        return 0

    def sizes_from(measure: Callable[[Message], int]) -> list[int]:
        """For each place, the size of all from there on."""
        sizes = [0 if h.is_instruction else measure(m) for h, m in zip(held, messages, strict=True)]
        return list(accumulate(reversed(sizes)))[::-1]

    def halve(most: int, measure: Callable[[Message], int]) -> int:
        sizes = sizes_from(measure)
        room = most - sum(measure(h.message) for h in held if h.is_instruction)
        if sizes[0] <= room:
            return 0
        # Earlier turns keep half of what the current one leaves.
        return next((at for at in turns if 2 * sizes[at] <= room + sizes[turns[-1]]), turns[-1])

    start = 0
    if limits.text_bytes and len(codec.encode(messages)) > limits.text_bytes:
        start = halve(limits.text_bytes, _text_bytes)
    if limits.attached_bytes and any(type(m.get("content")) is list for m in messages):
        start = max(start, halve(limits.attached_bytes, _attached_bytes))
    if limits.spoken and len(turns) > 1 and (spoken := sizes_from(is_spoken))[0] > limits.spoken:
        start = max(
            start, next((at for at in turns[:-1] if spoken[at] <= limits.spoken), turns[-2])
        )
    return start if any(not each.is_instruction for each in held[:start]) else 0


def _text_bytes(message: Message) -> int:
    if type(parts := message.get("content")) is list:
        message = message | {"content": [part for part in parts if not _part_bytes(part)]}
    return len(codec.encode(message)) + 1


def _attached_bytes(message: Message) -> int:
    parts = message.get("content")
    return sum(map(_part_bytes, parts)) if type(parts) is list else 0


def _texts(content: Json) -> list[str]:
    if isinstance(content, list):
        return [part["text"] for part in content if part["type"] == "text"]
    return [content] if isinstance(content, str) else []
