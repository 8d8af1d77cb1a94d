"""Works out how a snapshot changes the agent's view.

An echo of what we shortened, repaired or inserted is no change, and what we did not send is not
removed.
"""

from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence

from threadkeep.agui import patch, recap
from threadkeep.agui.agent_view import Differences, Held
from threadkeep.agui.context import has_whole_arguments, is_blank
from threadkeep.agui.events import INSTRUCTION_ROLES, Message, ToolCall, calls_of, omit, pick
from threadkeep.agui.matching import Match
from threadkeep.agui.names import Past
from threadkeep.agui.outlasting import outlasting
from threadkeep.agui.tags import untagged
from threadkeep.agui.window import was_shortened

# An agent that changes more ids than this for a second time makes them up anew in every snapshot.
_MOST_RENAMED_AGAIN = 16


def between(
    known: Sequence[Held],
    latest: Sequence[Held],
    matches: Sequence[Match],
    past: Past,
    unfinished: Container[str],
) -> Differences:
    """These replace the differences of the run's last snapshot, which made `latest` of `known`."""
    view, found = past.view, Differences()
    by_key = {held.key: held for held in known if not _is_aside(held)}
    restated = [
        m for m in _less_echoes(matches, by_key, past) if not m.held or m.held.key in by_key
    ]
    spared = outlasting([held for held in latest if not _is_aside(held)], restated, unfinished)
    wanted: list[str | Message] = []
    for at, each in enumerate(restated):
        wanted += (_carried(held, by_key, found) for held in spared.before.get(at, ()))
        if each.held is None:
            wanted.append(each.message)
        else:
            held = by_key[key := each.held.key]
            wanted.append(key)
            if each.message["id"] != view.id_of(held):
                found.ids[key] = each.message["id"]
            old = held.message
            if key not in unfinished and (new := _restated(old, each.message)) != old:
                found.patches[key] = patch.diff(held.stored, new)
    unmoved = [_carried(held, by_key, found) for held in spared.unmoved]
    wanted += (item for item in unmoved if not isinstance(item, str))
    renamed = {key for key, held in by_key.items() if held.name and held.named_in >= view.since}
    found.ids = adopted(found.ids, renamed)
    kept = {key for key in (*wanted, *unmoved) if isinstance(key, str)}
    found.removed = [
        key for key in by_key if not (key in kept or key in unfinished or key in view.unsent)
    ]
    found.placed = _placed(list(by_key), wanted)
    return found


def adopted(ids: dict[str, str], renamed: Container[str]) -> dict[str, str]:
    """The new ids that are worth storing, given the keys that have had one before."""
    first = {key: name for key, name in ids.items() if key not in renamed}
    return ids if len(ids) - len(first) <= _MOST_RENAMED_AGAIN else first


def _carried(held: Held, known: dict[str, Held], found: Differences) -> str | Message:
    """Note again what the run's previous snapshot did to a message that this one leaves out."""
    if (first := known.get(held.key)) is None:
        return held.stored | {"id": held.name}
    if held.changes is not None and held.changes != first.changes:
        found.patches[held.key] = held.changes
    if held.name and held.name != first.name:
        found.ids[held.key] = held.name
    return held.key


def _is_aside(held: Held) -> bool:
    return held.is_instruction or held.stored["role"] == "activity"


def _less_echoes(matches: Sequence[Match], known: dict[str, Held], past: Past) -> Iterator[Match]:
    """An agent with a memory restates turns that were cut, and instructions that were replaced."""
    view = past.view
    first = next((k for k, held in known.items() if held.stored["role"] == "user"), None)
    start = next((at for at, m in enumerate(matches) if m.held and m.held.key == first), 0)
    for at, each in enumerate(matches):
        name, role = each.message["id"], each.message["role"]
        if each.held is None:
            is_known = name in past.message_ids or untagged(name, view.tag) in past.message_ids
            if role in INSTRUCTION_ROLES:
                is_echo = is_known
            else:
                is_echo = role == "activity" or bool(view.omitted and (is_known or at < start))
            if is_echo:
                continue
        yield each


def _restated(old: Message, new: Message) -> Message:
    """It keeps any field that the agent's copy has lost, but for its text and its calls."""
    if new | {"id": old["id"]} == old:
        return old
    text = pick(old if _is_echo(old, new) else new, "content")
    earlier = {call["id"]: call for call in calls_of(old)}
    calls = [_restated_call(earlier.get(call["id"], {}), call) for call in calls_of(new)]
    rest = omit(old | omit(new, "id"), "content", "toolCalls")
    return rest | text | ({"toolCalls": calls} if calls or old.get("toolCalls") == [] else {})


def _is_echo(old: Message, new: Message) -> bool:
    if is_blank(new):
        return is_blank(old)
    if new["role"] in INSTRUCTION_ROLES:  # LlamaIndex appends its prompt to itself in every run.
        return bool(old["content"]) and not new["content"].replace(old["content"], "").strip()
    return (new["role"] == "tool" and was_shortened(new["content"])) or recap.carries_one(new)


def _restated_call(old: ToolCall, new: ToolCall) -> ToolCall:
    is_repair = old and new["function"]["arguments"] == "{}" and not has_whole_arguments(old)
    return old | (omit(new, "function") if is_repair else new)


def _placed(
    keys: list[str], wanted: list[str | Message]
) -> list[tuple[str | None, list[str | Message]]]:
    places = {key: at for at, key in enumerate(keys)}
    staying = _longest_rise([places[item] for item in wanted if isinstance(item, str)])
    groups: dict[str | None, list[str | Message]] = {}
    after = None
    for item in wanted:
        if isinstance(item, str) and places[item] in staying:
            after = item
        else:
            groups.setdefault(after, []).append(item)
    return list(groups.items())


def _longest_rise(numbers: list[int]) -> set[int]:
    """As many of the numbers as possible that are in ascending order."""
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for number in numbers:
        at = bisect_left(ends, number)
        before[number] = ends[at - 1] if at else None
        ends[at : at + 1] = [number]
    rise, last = set(), ends[-1] if ends else None
    while last is not None:
        rise.add(last)
        last = before[last]
    return rise
