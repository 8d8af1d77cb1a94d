"""A thread's record. It is stored as JSON, so a new field needs a default."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from threadkeep.agui.events import Event, Json
from threadkeep.agui.window import Window
from threadkeep.model.tree import Tree

Status = Literal["live", "succeeded", "waiting", "stopped", "failed"]
Phase = Literal["idle", "held", "due", "live", "stopping"]
# Who made a request. Older records do not say.
Sender = Literal["backend", "end user", ""]

# An owner that is no instance, so that the first one to look around takes over.
NOBODY = "0" * 32


class Heard(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the agent's memory has been sent of a branch. Numbers are those of runs."""

    # The first run that it had, and later ones that it did not.
    since: int
    missed: Sequence[int] = ()
    # Whether its first message retold the turns before that.
    has_carrier: bool = False
    # It may have removed any message from before this run, and would take it for new if resent.
    withheld: int = 0
    # Whether release 0.1.0 began it, and so sent it message ids as they are.
    is_untagged: bool = False

    def has_missed(self, run: int) -> bool:
        return (run < self.since and not self.has_carrier) or run in self.missed


class Standing(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a run stands, as far as the next request needs to know."""

    run_id: str
    status: Status
    # The position after the last event of its log, once it has ended.
    end: int = 0
    # Calls without a result, which the next run may supply.
    open_calls: Sequence[str] = ()
    # What it waits for: the outcome of its RUN_FINISHED, and LangGraph's `on_interrupt` events.
    outcome: Json = None
    questions: Sequence[Event] = ()
    # Those of the open calls that are of the caller's own tools.
    frontend_calls: Sequence[str] = ()
    # Whether it was cut short with a call that has no result.
    left_a_call: bool = False
    # Whether the agent's memory may be stuck, so that the next run needs a new one.
    spoils_memory: bool = False
    # Whether viewers may have seen more than its log holds, as when its instance died.
    lost: bool = False
    # What its agent was sent. Older records, and runs with no agent, have no `heard`.
    window: Window = Window()
    heard: Heard | None = None
    # Whether it was cut short after the agent had removed messages, but before it said which.
    hides_removals: bool = False
    # For a run that `AddMessages` made: the last run before it that it did not make, or 0.
    added_after: int | None = None

    @property
    def awaited_calls(self) -> Sequence[str]:
        """The calls whose results are to come from the caller."""
        return [*self.frontend_calls, *(self.outcome or {}).get("pendingToolCallIds", ())]

    def passed(self) -> Standing:
        """As it stands once another run has followed it: a wait is answered only once."""
        status = "succeeded" if self.status == "waiting" else self.status
        return replace(
            self, status=status, open_calls=(), frontend_calls=(), outcome=None, questions=()
        )


class StateTrail(msgspec.Struct, frozen=True, array_like=True):
    """Which runs of a branch add up to its state: a whole state in `first`, then patches."""

    first: int = 0
    last: int = 0
    patch_bytes: int = 0


class Item(msgspec.Struct, frozen=True, array_like=True):
    """A request in the queue. Its id becomes the id of its run."""

    id: str
    # Its row in `items`. An edit makes a new one.
    number: int
    message_ids: Sequence[str]
    created_at: int
    sender: Sender = ""
    # The names of the forwarded headers that it came with, and must not run without.
    headers: Sequence[str] = ()


def id_bytes(items: Sequence[Item]) -> int:
    return len(msgspec.json.encode([item.message_ids for item in items]))


class Queue(msgspec.Struct, frozen=True, omit_defaults=True):
    items: Sequence[Item] = ()
    # When the next item runs. With items, no live run and no such time, the queue is held.
    due_at: int | None = None
    # The item that runs next however the live run ends.
    urgent: str | None = None
    # The latest items to be removed or edited, so that a client's resending cannot revive them.
    dropped: Sequence[Item] = ()
    # Why the next item could not be sent, if that is what holds the queue.
    obstacle: str = ""
    # Whether it was held as of the last commit.
    was_held: bool = False

    @property
    def next_item(self) -> Item:
        return self.find(self.urgent) or self.items[0]

    def find(self, item_id: str | None) -> Item | None:
        return next((item for item in self.items if item.id == item_id), None)


class Resumable(msgspec.Struct, frozen=True, omit_defaults=True):
    """What another instance needs, besides the log, to go on with a live run."""

    # Who holds its events. It is unknown if its instance had yet to hear from the agent.
    source: Literal["sidecar", "backend", "unknown"]
    # The window of the run before, from which its own was cut.
    window: Window = Window()
    has_private_input: bool = False
    # Whether it does nothing but answer what its parent waits for.
    only_answers: bool = False
    # The receipt of the backend that started it.
    recorder: str = ""
    # Its span, as a `traceparent`.
    trace: str = ""
    # Rows in `items`: the rest of its request, until that is known to have reached the sidecar,
    # and the workspace's files as they were before it.
    unsent: int | None = None
    baseline: int | None = None

    @property
    def rows(self) -> list[int]:
        return [number for number in (self.unsent, self.baseline) if number]


class Thread(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int = 0
    # Random, and new after a deletion. Cursors and the agent's thread ids derive from it.
    epoch: str = ""
    created_at: int = 0
    # When a run last started or ended, and when anything last changed.
    updated_at: int = 0
    changed_at: int = 0
    tree: Tree = Tree()
    head: int = 0
    standing: Standing | None = None
    trail: StateTrail = StateTrail()
    # The runs at which the agent was given a new thread id.
    memories: Sequence[int] = ()
    # The instance that has the live run, the due item, or the restoring or erasing to do.
    owner: str | None = None
    stopping: bool = False
    # Set while a run is live that can outlive its owner.
    resumable: Resumable | None = None
    # How often a live run has changed owners. A flush from before the latest time is refused.
    handovers: int = 0
    queue: Queue = Queue()
    # The heads that rollbacks left, and a count of all moves of the head other than by a run.
    undo: Sequence[int] = ()
    moves: int = 0
    title: str = ""
    # Whether the title is only the first message's start, and an agent is still to write one.
    needs_title: bool = False
    metadata: Json = None
    private_metadata: Json = None
    is_archived: bool = False
    has_feedback: bool = False
    # If it was imported from an export: a digest that tells the exported thread from any other.
    origin: str = ""
    # Until that import is whole: the thread's version in the export, and how many lines are stored.
    importing: tuple[int, int] | None = None
    # Digests of the latest request ids that took effect.
    receipts: Sequence[str] = ()
    has_files: bool = False
    # Whether it is known to have no large attachment inline, as release 0.1.0 stored them.
    is_detached: bool = False
    # The identity of the workspace that its last run had.
    workspace: str = ""
    # The number of the edits that have yet to be made there, after a move of the head.
    restoring: int | None = None
    # Set by a deletion: the agent's thread ids until then, and the runs still to be erased.
    former_memories: Sequence[str] = ()
    unerased: tuple[int, int] | None = None
    # Never stored: the record as it was read, if that had fields which this version does not know.
    as_read: bytes | None = None

    @property
    def phase(self) -> Phase:
        if self.live:
            return "stopping" if self.stopping else "live"
        return "due" if self.queue.due_at else "held" if self.queue.items else "idle"

    @property
    def is_sound(self) -> bool:
        """Whether a stored record is one that transitions could have made."""
        queue = self.queue
        return (
            self.version > 0
            and self.tree.is_sound
            and (self.head in self.tree if self.standing else not self.head)
            and not (queue.due_at and (self.live or not queue.items))
            and (queue.urgent is None or queue.find(queue.urgent) is not None)
        )

    @property
    def was_deleted(self) -> bool:
        """Whether it was deleted, and has had no run since."""
        return 0 < self.tree.size < self.tree.first

    @property
    def exists(self) -> bool:
        return bool(self.updated_at)

    @property
    def is_busy(self) -> bool:
        return bool(self.live or self.queue.due_at)

    @property
    def needs_owner(self) -> bool:
        return self.is_busy or bool(self.unerased or self.restoring)

    @property
    def live(self) -> int | None:
        return self.head if self.standing and self.standing.status == "live" else None

    @property
    def tip(self) -> int:
        """The newest run of the current branch that has ended."""
        return self.tree.parent(self.head) if self.live else self.head
