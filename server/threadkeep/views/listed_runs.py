"""Runs as a listing describes them: how each ended, and its place in the thread's tree."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

from threadkeep.agui import codec
from threadkeep.agui.events import pick
from threadkeep.auth.policy import Policy
from threadkeep.limits import PAGE_BYTES
from threadkeep.model.run import Run
from threadkeep.model.summary import Summary
from threadkeep.model.thread import Standing
from threadkeep.threads.reading import Reading

_MOST_SIBLINGS = 50
_STAMP_BYTES = 20


class Siblings(NamedTuple):
    """The runs that share a run's parent, itself included, oldest first."""

    # Only the nearest.
    ids: list[str]
    total: int
    position: int


@dataclass(frozen=True)
class ListedRun:
    summary: Summary
    parent_id: str
    siblings: Siblings
    is_on_branch: bool
    # About how many bytes it takes in a response.
    size: int


async def describe(
    reading: Reading, numbers: list[int], live: Run | None, policy: Policy
) -> dict[int, ListedRun]:
    """These runs, given newest first. It stops after the one that would overfill a page."""
    tree = reading.thread.tree
    names = {0: ""} | ({live.number: reading.summary_of(live).standing.run_id} if live else {})
    summaries: dict[int, Summary] = {}
    sizes: dict[int, int] = {}

    def take(number: int, summary: Summary) -> int:
        names[number] = summary.standing.run_id
        summaries[number] = brief = _brief(policy.summary(summary))
        sizes[number] = len(codec.encode([brief.ending, brief.resume]))
        return sizes[number] + len(brief.messages) * _STAMP_BYTES

    room = PAGE_BYTES
    if live and live.number in numbers:
        room -= take(live.number, reading.summary_of(live))
    async for each in reading.each_summary([n for n in numbers if n not in summaries]):
        if (room := room - take(*each)) < 0:
            break

    families = tree.children_of(map(tree.parent, summaries))
    places = {n: _among(n, families[tree.parent(n)]) for n in summaries}
    related = set(families).union(*(nearest for nearest, _, _ in places.values()))
    async for number, summary in reading.each_summary(sorted(related - names.keys())):
        names[number] = summary.standing.run_id

    described = {}
    for number, (nearest, total, position) in places.items():
        parent_id, ids = names[tree.parent(number)], [names[each] for each in nearest]
        described[number] = ListedRun(
            summaries[number],
            parent_id,
            Siblings(ids, total, position),
            number in reading.branch,
            sizes[number] + len(codec.encode([names[number], parent_id, ids])),
        )
    return described


def _among(number: int, family: list[int]) -> tuple[list[int], int, int]:
    position = bisect_left(family, number)
    if family[position : position + 1] != [number]:
        family = [*family[:position], number, *family[position:]]
    start = max(min(position - _MOST_SIBLINGS // 2, len(family) - _MOST_SIBLINGS), 0)
    return family[start : start + _MOST_SIBLINGS], len(family), position


def _brief(summary: Summary) -> Summary:
    """Less what a listing leaves out, and may be large."""
    return Summary(
        Standing(summary.standing.run_id, summary.standing.status),
        summary.started_at,
        summary.ended_at,
        summary.ending and pick(summary.ending, "type", "code", "message", "usage"),
        imported=summary.imported,
        messages=summary.messages,
        resume=summary.resume,
        sender=summary.sender,
        omitted=summary.omitted,
    )
