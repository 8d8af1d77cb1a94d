"""Finds the thread's message and calls behind each message of an agent's snapshot.

Agents reuse ids, make up new ones for what they have streamed, and group text and calls in ways of
their own. So ids are tried first, then calls, then text. Only like is matched with like: the
current turn with itself, and earlier turns with earlier turns.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from threadkeep.agui import codec
from threadkeep.agui.agent_view import AgentView, Held
from threadkeep.agui.context import is_stand_in
from threadkeep.agui.events import Json, Message, ToolCall, Violation, calls_of


@dataclass(slots=True, eq=False)
class _Side:
    """A message or call, of the view or of the snapshot."""

    value: dict[str, Json]
    # The id that the agent knows it by.
    name: str
    holder: _Side | None = None
    held: Held | None = None
    is_current: bool = False
    twin: _Side | None = None


@dataclass(slots=True, eq=False)
class Match:
    """A snapshot's message, and the one of the view that it restates, if any."""

    message: Message
    held: Held | None
    # Whether it comes after the user's latest message.
    is_current: bool
    # The thread's id for each of its calls, or for the call that it answers. None for a new one.
    call_ids: list[str | None]


def match(snapshot: list[Message], known: Sequence[Held], view: AgentView) -> list[Match]:
    ours = [_Side(held.message, view.id_of(held), held=held) for held in known]
    theirs = [_Side(m, m["id"]) for m in snapshot if not (m["role"] == "tool" and is_stand_in(m))]
    _mark_current_turn(ours, theirs)
    _pair(ours, theirs, lambda each: (each.name, each.value["role"], each.is_current))
    # An id from an earlier turn may be in use again, so in this turn it must come with its text.
    _pair(ours, [each for each in theirs if not each.is_current], _identity)
    _pair(ours, theirs, lambda each: (_identity(each), _text(each)))

    calls = _pair_calls(ours, theirs, view)
    _pair(ours, theirs, lambda each: (text := _text(each)) and (text, each.is_current))
    for own_calls in calls.values():
        for call in own_calls:
            if call.twin and call.holder and call.twin.holder:
                _join(call.twin.holder, call.holder)
    answered = _answered_calls(theirs, calls)
    _pair(
        ours, theirs, lambda each: each.value.get("toolCallId") if each.held else answered.get(each)
    )
    return [
        Match(
            each.value,
            each.twin.held if each.twin else None,
            each.is_current,
            [answered[each]] if each in answered else [*map(_thread_id, calls.get(each, ()))],
        )
        for each in theirs
    ]


def _mark_current_turn(ours: list[_Side], theirs: list[_Side]) -> None:
    said, restated = ([m for m in side if m.value["role"] == "user"] for side in (ours, theirs))
    _pair(said, restated, _identity)
    _pair(said, restated, _text)
    last: tuple[_Side | None, _Side | None]
    if said and said[-1].twin:
        last = said[-1], said[-1].twin
    elif restated and restated[-1].twin:  # The snapshot is from before the run's input.
        last = restated[-1].twin, restated[-1]
    else:
        last = said[-1] if said else None, restated[-1] if restated else None
    for side, boundary in zip((ours, theirs), last, strict=True):
        for each in reversed(side):
            if each is boundary:
                break
            each.is_current = True


def _pair_calls(
    ours: list[_Side], theirs: list[_Side], view: AgentView
) -> dict[_Side, list[_Side]]:
    """The calls of each of the snapshot's messages."""

    def calls_in(holder: _Side, name: Callable[[str], str]) -> list[_Side]:
        return [
            _Side(call, name(call["id"]), holder, holder.held, holder.is_current)
            for call in calls_of(holder.value)
        ]

    known = [call for each in ours for call in calls_in(each, view.call_id_of)]
    by_holder = {each: calls_in(each, str) for each in theirs if "toolCalls" in each.value}
    restated = [call for calls in by_holder.values() for call in calls]
    _pair(known, restated, lambda c: (c.name, c.holder if c.held else c.holder and c.holder.twin))
    _pair(known, restated, lambda call: (call.name, call.is_current))
    _pair(known, restated, lambda call: (_purpose(call.value), call.is_current))
    return by_holder


def _answered_calls(
    theirs: list[_Side], calls: dict[_Side, list[_Side]]
) -> dict[_Side, str | None]:
    nearest = {call.name: _thread_id(call) for own in reversed(calls.values()) for call in own}
    answered = {}
    for each in theirs:
        nearest |= {call.name: _thread_id(call) for call in calls.get(each, ())}
        if each.value["role"] == "tool":
            answered[each] = nearest.get(each.value["toolCallId"])
    return answered


def _pair(
    ours: Iterable[_Side], theirs: Iterable[_Side], key_of: Callable[[_Side], Hashable]
) -> None:
    """Join those that are still single and have the same key."""
    groups: dict[Hashable, tuple[list[_Side], list[_Side]]] = defaultdict(lambda: ([], []))
    for each in theirs:
        if not each.twin and (key := key_of(each)):
            groups[key][1].append(each)
    for each in ours if groups else ():
        if not each.twin and (key := key_of(each)) in groups:
            groups[key][0].append(each)
    for known, restated in groups.values():
        # What is missing on either side is the oldest, but what the current turn adds is new.
        if len(restated) <= len(known) or not restated[0].is_current:
            known, restated = known[::-1], restated[::-1]
        for old, new in zip(known, restated, strict=False):
            _join(old, new)


def _join(old: _Side, new: _Side) -> None:
    if not (old.twin or new.twin):
        old.twin, new.twin = new, old


def _identity(each: _Side) -> Hashable:
    return each.name, each.value["role"]


def _text(each: _Side) -> Hashable:
    """A result is told by its call instead."""
    content, role = each.value.get("content"), each.value["role"]
    if not content or role == "tool":
        return None
    return role, content if isinstance(content, str) else codec.encode(content)


def _purpose(call: ToolCall) -> Hashable:
    arguments = call["function"]["arguments"]
    with suppress(Violation):
        arguments = codec.encode(codec.parse(arguments))
    return call["function"]["name"], arguments


def _thread_id(call: _Side) -> str | None:
    return call.twin.value["id"] if call.twin else None
