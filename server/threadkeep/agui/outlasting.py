"""Finds the messages that stay in the agent's view although a snapshot leaves them out.

A result stays while its call does. If the snapshot has no reasoning at all, reasoning stays too, as
in a client, while the answer after it does.
"""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from threadkeep.agui.agent_view import Held
from threadkeep.agui.context import is_blank
from threadkeep.agui.events import calls_of
from threadkeep.agui.matching import Match


class Outlasting(NamedTuple):
    # Reasoning, by the place of its answer in the snapshot.
    before: dict[int, list[Held]]
    # Results, and reasoning whose answer is yet to come.
    unmoved: list[Held]


def outlasting(
    view: Sequence[Held], snapshot: Sequence[Match], unfinished: Container[str]
) -> Outlasting:
    found = Outlasting({}, [])
    places: dict[Hashable, int] = {}
    for at, each in enumerate(snapshot):
        places[("key", each.held.key) if each.held else ("name", each.message["id"])] = at
        places |= {("call", call["id"]): at for call in calls_of(each.message)}
    answered = {m.message["toolCallId"] for m in snapshot if m.message["role"] == "tool"}
    has_reasoning = any(each.message["role"] == "reasoning" for each in snapshot)

    thoughts: list[Held] = []
    for held in view:
        message = held.message
        if message["role"] == "tool":
            call_id = message["toolCallId"]
            if ("call", call_id) in places and call_id not in answered:
                found.unmoved.append(held)
        elif message["role"] == "reasoning":
            thoughts += [] if has_reasoning else [held]
        elif thoughts:
            calls = [("call", call["id"]) for call in calls_of(message)]
            marks = [("key", held.key), ("name", held.name), *calls]
            place = next((places[mark] for mark in marks if mark in places), None)
            if place is not None:
                found.before.setdefault(place, []).extend(thoughts)
            elif held.key in unfinished:
                found.unmoved.extend(thoughts)
            elif is_blank(message) and not calls:
                continue  # The agent was never sent it, and takes a later answer for the next.
            thoughts = []
    found.unmoved.extend(thoughts)
    return found


def still_removed(
    removed: Sequence[str], known: Sequence[Held], restated: Container[str]
) -> list[str]:
    """What a run's last snapshot removed, less what may come back with the next one.

    A snapshot in mid-run may be of a part, such as a subgraph. Reasoning then returns with its
    answer, and a result with its call.
    """
    gone, is_answer_back = set(removed), False
    for held in reversed(known):
        role = held.stored["role"]
        if role not in ("reasoning", "tool", "activity"):
            is_answer_back = held.key in gone and held.key in restated
        if role == "tool" or is_answer_back:
            gone.discard(held.key)
    return list(gone)
