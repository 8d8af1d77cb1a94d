"""Where each id of a thread is. Ended runs never change, so an index only ever grows."""

from collections.abc import Container, Iterable

from cachetools import LRUCache

from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import Ids
from threadkeep.model.thread import Thread

_MOST_IDS = 500_000


class Index:
    def __init__(self, first: int) -> None:
        # Every run before this one is in the index.
        self.next = first
        self.runs: dict[str, int] = {}
        # A regenerated or edited user message is in one run on each of its branches.
        self.messages: dict[str, tuple[int, ...]] = {}
        self.calls: set[str] = set()
        self.with_instructions: list[int] = []
        self._statements: list[int] = []
        self._changers: dict[int, list[int]] = {}

    def add(self, number: int, ids: Ids) -> None:
        if number != self.next:  # Another reader got there first.
            return
        self.next += 1
        self.runs[ids.run_id] = number
        for changed in {run for name in ids.changed for run in self.messages.get(name, ())}:
            self._changers.setdefault(changed, []).append(number)
        for name in ids.messages:
            self.messages[name] = (*self.messages.get(name, ()), number)
        self.calls.update(ids.calls)
        if ids.has_instructions or ids.stated is not None:
            self.with_instructions.append(number)
        if ids.stated is not None:
            self._statements.append(number)
        for before, name in ids.stated or ():  # In the history, it is among that run's messages.
            runs = (*self.messages.get(before, [number]), *self.messages.get(name, ()))
            self.messages[name] = tuple(dict.fromkeys(runs))

    def latest_statement(self, branch: Container[int]) -> int:
        """The last run of a branch that replaced the instructions, or 0."""
        return next((run for run in reversed(self._statements) if run in branch), 0)

    def changers(self, numbers: Iterable[int], branch: Container[int]) -> list[int]:
        """The other runs of a branch that changed these runs' messages, directly or not."""
        given = set(numbers)
        found, pending = set(given), list(given)
        while pending:
            for changer in self._changers.get(pending.pop(), ()):
                if changer in branch and changer not in found:
                    found.add(changer)
                    pending.append(changer)
        if given and (stated := self.latest_statement(branch)) > max(given):
            found.add(stated)
        return sorted(found - given)


class Indexes:
    """The indexes of the threads that were used last."""

    def __init__(self) -> None:
        self._cache: LRUCache[tuple[bytes, str], Index] = LRUCache(_MOST_IDS, _weight)

    def get(self, key: ThreadKey, thread: Thread) -> Index:
        return self._cache.get((key.thread_key, thread.epoch)) or Index(thread.tree.first)

    def keep(self, key: ThreadKey, thread: Thread, index: Index) -> None:
        self._cache[key.thread_key, thread.epoch] = index


def _weight(index: Index) -> int:
    return min(10 + len(index.runs) + len(index.messages) + len(index.calls), _MOST_IDS)
