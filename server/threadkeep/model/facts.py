"""What a commit did, as records that the rest of the server acts on."""

from collections.abc import Sequence

import msgspec

from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Status, Thread


class RunEnded(msgspec.Struct, frozen=True):
    run_id: str
    status: Status
    # The code and the start of the message, if it failed.
    failure: str


class ItemDue(msgspec.Struct, frozen=True):
    """The next item of the queue is to be sent."""

    after_run: int
    due_at: int
    is_urgent: bool


class RestoreDue(msgspec.Struct, frozen=True):
    """The workspace's files are to follow a move of the head."""

    number: int


class ErasureDue(msgspec.Struct, frozen=True):
    """These runs of a deleted thread are still stored."""

    first: int
    last: int


# Work that a commit leaves to the thread's owner. It is in the record, so it outlives a crash.
Chore = ItemDue | RestoreDue | ErasureDue
Fact = RunEnded | Chore


class Commit(msgspec.Struct, frozen=True):
    key: ThreadKey
    thread: Thread
    facts: Sequence[Fact]


def chores_of(thread: Thread) -> list[Chore]:
    chores: list[Chore] = []
    if thread.queue.due_at:
        chores.append(ItemDue(thread.head, thread.queue.due_at, bool(thread.queue.urgent)))
    if thread.restoring is not None:
        chores.append(RestoreDue(thread.restoring))
    if thread.unerased:
        chores.append(ErasureDue(*thread.unerased))
    return chores
