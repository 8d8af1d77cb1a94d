"""A thread's runs as a tree. Runs are numbered from 1 as they start, and 0 is the root."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import msgspec
from msgspec.structs import replace


class Branch:
    """The runs on the way from the root to one run, as ascending stretches of numbers."""

    def __init__(self, stretches: list[range]) -> None:
        self._stretches = stretches

    def __contains__(self, number: Any) -> bool:
        at = bisect_right(self._stretches, number, key=lambda stretch: stretch.start)
        return at > 0 and number in self._stretches[at - 1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._stretches)

    def __reversed__(self) -> Iterator[int]:
        return chain.from_iterable(map(reversed, reversed(self._stretches)))

    def between(self, first: int, last: int) -> list[int]:
        return [
            n for s in self._stretches for n in range(max(s.start, first), min(s.stop, last + 1))
        ]


class Tree(msgspec.Struct, frozen=True, omit_defaults=True):
    """Most runs follow the run numbered before them, so only the exceptions are kept."""

    size: int = 0
    # Numbers are never used twice, so a thread that was deleted goes on from a later one.
    first: int = 1
    forks: dict[int, int] = {}
    # Runs whose answer never reached the agent. They do not count as following their parent.
    undelivered: Sequence[int] = ()

    def __contains__(self, number: int) -> bool:
        return self.first <= number <= self.size

    @property
    def is_sound(self) -> bool:
        starts = list(self.forks)
        return (
            0 < self.first <= self.size + 1
            and starts == sorted(starts)
            and all(
                run in self and (not at or self.first <= at < run) for run, at in self.forks.items()
            )
        )

    def parent(self, number: int) -> int:
        return self.forks.get(number, 0 if number == self.first else number - 1)

    def children(self, number: int) -> list[int]:
        return self.children_of([number])[number]

    def children_of(self, numbers: Iterable[int]) -> dict[int, list[int]]:
        """Oldest first."""
        found: dict[int, list[int]] = {number: [] for number in numbers}
        usual = {number + 1 if number else self.first: number for number in found}
        undelivered = set(self.undelivered)
        for child, parent in usual.items():
            if child in self and child not in self.forks and child not in undelivered:
                found[parent].append(child)
        for child, parent in self.forks.items():
            if parent in found and child not in undelivered:
                found[parent].append(child)
        return found

    def newest_below(self, number: int) -> int:
        """The newest run on any branch through this one."""
        starts = [self.first, *self.forks, self.size + 1]
        below: list[range] = []
        for start, stop in pairwise(starts):
            if start <= number < stop or self.parent(start) in Branch(below):
                below.append(range(max(start, number), stop))
        newest = below[-1][-1]
        return self.parent(newest) if newest != number and newest in self.undelivered else newest

    def grow(self, parent: int) -> Tree:
        """This tree with one more run, numbered `size + 1`."""
        number = self.size + 1
        forks = self.forks if self.parent(number) == parent else self.forks | {number: parent}
        return replace(self, size=number, forks=forks)

    def branch(self, number: int) -> Branch:
        starts = [self.first, *self.forks]
        stretches = []
        while number:
            start = starts[bisect_right(starts, number) - 1]
            stretches.append(range(start, number + 1))
            number = self.parent(start)
        return Branch(stretches[::-1])
