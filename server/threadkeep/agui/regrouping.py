"""Finds the text of the current turn that a snapshot only splits or joins."""

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from threadkeep.agui.agent_view import Held
from threadkeep.agui.events import Message
from threadkeep.agui.matching import Match


class Regrouped(NamedTuple):
    """The messages of the view, and those of the snapshot, whose text the other side has too."""

    keys: set[str]
    matches: set[Match]


def regrouped(known: Sequence[Held], matches: Sequence[Match]) -> Regrouped:
    found = Regrouped(set(), set())
    turn = [*takewhile(lambda held: held.stored["role"] != "user", reversed(known))][::-1]
    keys = {held.key for held in turn}
    restated = [m for m in matches if (m.held.key in keys if m.held else m.is_current)]
    same = {
        each.held.key
        for each in restated
        if each.held and _letters(each.held.message) == _letters(each.message)
    }
    for role in ("assistant", "reasoning"):
        ours = [h for h in turn if h.stored["role"] == role and h.key not in same]
        theirs = [
            each
            for each in restated
            if each.message["role"] == role and not (each.held and each.held.key in same)
        ]
        old, new = [_letters(h.message) for h in ours], [_letters(m.message) for m in theirs]
        olds, news = _shared(old, new)
        found.keys.update(ours[at].key for at in olds if old[at])
        found.matches.update(theirs[at] for at in news if new[at])
    return found


def _shared(old: list[str], new: list[str]) -> tuple[set[int], set[int]]:
    if "".join(old) == "".join(new):
        return set(range(len(old))), set(range(len(new)))
    joined, joined_parts = _made_of(new, old)
    split, split_parts = _made_of(old, new)
    return joined_parts | split, joined | split_parts


def _made_of(wholes: list[str], parts: list[str]) -> tuple[set[int], set[int]]:
    """The places of the wholes that are stretches of parts, and the places of those parts."""
    text = "".join(parts)
    edges = {edge: at for at, edge in enumerate(accumulate(map(len, parts), initial=0))}
    found: tuple[set[int], set[int]] = set(), set()
    position = 0
    for at, whole in enumerate(wholes):
        start = text.find(whole, position) if whole else -1
        if start in edges and start + len(whole) in edges:
            position = start + len(whole)
            found[0].add(at)
            found[1].update(range(edges[start], edges[position]))
    return found


def _letters(message: Message) -> str:
    """Its text without white space, which agents add where they join texts."""
    content = message.get("content")
    return "".join(content.split()) if isinstance(content, str) else ""
