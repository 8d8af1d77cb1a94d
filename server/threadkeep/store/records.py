"""The rows that are stored beside a thread's record, and the change that commits them with it."""

from typing import NamedTuple

import msgspec

from threadkeep.model.facts import Fact
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread


class Version(NamedTuple):
    """A file's contents. With no hash it is untracked: too large, or not a plain file."""

    hash: str
    size: int
    is_executable: bool = False


class Edit(NamedTuple):
    """None stands for there being no file."""

    before: Version | None
    after: Version | None
    # Whether it may be, or overwrites, someone else's work.
    is_doubtful: bool = False


Edits = dict[str, Edit]


class RunRow(NamedTuple):
    number: int
    parent: int
    piece: bytes
    ids: bytes
    summary: bytes
    state: bytes | None


class LogRow(NamedTuple):
    number: int
    position: int
    events: bytes


class Delivery(NamedTuple):
    """One webhook for one receiver, as its row has it."""

    user_key: bytes
    thread_key: bytes
    id: bytes
    receiver: bytes
    # Until then it is not tried again: it is being tried, or waits after a failure.
    due_at: int
    attempts: int
    # A random number, by which the instance that has just claimed it can tell that it won.
    claim: int
    outlasts_thread: bool
    webhook: bytes


class Change(msgspec.Struct):
    """The next version of a thread, and the rows that are committed with it."""

    key: ThreadKey
    thread: Thread
    # The state after the thread's tip, if that is new.
    state: bytes | None = None
    runs: list[RunRow] = []
    logs: list[LogRow] = []
    # A run whose log rows, all but the opening one, give way to those in `logs`.
    compacts: int | None = None
    # A run, and the position from which its log rows give way to those in `logs`.
    truncates: tuple[int, int] | None = None
    new_items: dict[int, bytes] = {}
    # Rows of `items` that go when the live run ends, and so count against no quota.
    for_successor: dict[int, bytes] = {}
    old_items: list[int] = []
    # The edits to files, of a run by its number or of a move of the head by a negative one.
    edits: dict[int, bytes] = {}
    # The size of the contents that those edits have brought.
    file_bytes: int = 0
    # The first and last of the runs whose rows are deleted.
    erases: tuple[int, int] | None = None
    votes: list[Vote] = []
    deliveries: list[Delivery] = []
    # The instance that is to bring the search index up to this version, if it needs that.
    indexer: str = ""
    # What happens by this change, for those who hear of its commit.
    facts: list[Fact] = []

    def added_bytes(self) -> int:
        """The state does not count, as it replaces the last."""
        return self._lasting_bytes() + self.file_bytes

    def size(self) -> int:
        passing = len(self.state or b"") + sum(map(len, self.for_successor.values()))
        return self._lasting_bytes() + passing

    def _lasting_bytes(self) -> int:
        size = sum(len(run.piece) + len(run.summary) + len(run.state or b"") for run in self.runs)
        size += sum(len(row.events) for row in self.logs) + sum(map(len, self.new_items.values()))
        return size
