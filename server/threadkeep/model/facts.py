"""What a commit did, as records that the rest of the server acts on."""

from collections.abc import Sequence

import msgspec

from threadkeep.agui.events import DELTAS, Event
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.thread import Standing, Status, Thread
from threadkeep.model.usage import Usage

_CODE_LENGTH = 64


class RunEnded(msgspec.Struct, frozen=True):
    number: int
    run_id: str
    status: Status
    ending: Event
    started_at: int
    # When its first delta came, if any did.
    first_token_at: int | None
    ended_at: int

    @classmethod
    def of(cls, run: Run, standing: Standing, ending: Event, time: int) -> RunEnded:
        first = next((each.time for each in run.log.since(0) if each.event["type"] in DELTAS), None)
        began = run.fold.started_at or time
        return cls(run.number, standing.run_id, standing.status, ending, began, first, time)

    @property
    def error_code(self) -> str:
        """Empty unless it failed. An agent may have put anything there."""
        is_error = self.ending["type"] == "RUN_ERROR"
        return (self.ending.get("code") or "RUN_ERROR")[:_CODE_LENGTH] if is_error else ""

    @property
    def usage(self) -> Usage:
        return Usage.of_run(self.ending.get("usage", ()), has_failed=self.status == "failed")


class QueueHeld(msgspec.Struct, frozen=True):
    """The queue has just come to be held."""


class Retitled(msgspec.Struct, frozen=True):
    """A caller, or the agent of `--titles`, has set the title."""


class FeedbackSet(msgspec.Struct, frozen=True):
    vote: Vote


class ThreadDeleted(msgspec.Struct, frozen=True):
    # Whether it goes with all else of its user's, so that nothing is to be kept to tell of it.
    is_user_erased: bool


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
Fact = RunEnded | QueueHeld | Retitled | FeedbackSet | ThreadDeleted | Chore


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
