"""What is stored. The structs are kept as JSON, so a new field needs a default."""

import hashlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from threadkeep.agui.events import Event, Json
from threadkeep.model.tree import Tree

Status = Literal["live", "succeeded", "waiting", "stopped", "failed"]


class ThreadKey(NamedTuple):
    """Names a thread. Rows carry the digests, which compare byte for byte under any collation."""

    app: str
    user_id: str
    thread_id: str
    user_key: bytes
    thread_key: bytes

    @classmethod
    def of(cls, app: str, user_id: str, thread_id: str) -> "ThreadKey":
        return cls(app, user_id, thread_id, digest(app, user_id), digest(app, user_id, thread_id))

    @property
    def digests(self) -> tuple[bytes, bytes]:
        """The first two columns of each of its rows."""
        return self[3:]

    def __repr__(self) -> str:
        return f"thread {self.thread_id!r} of {self.user_id!r} in {self.app!r}"


def digest(*names: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode(names)).digest()[:16]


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
    # Whether its instance died, so that viewers may have seen more than its log holds.
    lost: bool = False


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


class Queue(msgspec.Struct, frozen=True, omit_defaults=True):
    items: Sequence[Item] = ()
    # When the next item runs. With items, no live run and no such time, the queue is held.
    due_at: int | None = None
    # The item that runs next however the live run ends.
    urgent: str | None = None
    # The latest items to be removed or edited, so that a client's resending cannot revive them.
    dropped: Sequence[Item] = ()

    def find(self, item_id: str | None) -> Item | None:
        return next((item for item in self.items if item.id == item_id), None)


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
    queue: Queue = Queue()
    # The heads that rollbacks left, and a count of all moves of the head other than by a run.
    undo: Sequence[int] = ()
    moves: int = 0
    title: str = ""
    metadata: Json = None
    # Digests of the latest request ids that took effect.
    receipts: Sequence[str] = ()
    has_files: bool = False
    # The identity of the workspace that its last run had.
    workspace: str = ""
    # The number of the edits that have yet to be made there, after a move of the head.
    restoring: int | None = None
    # Set by a deletion: the agent's thread ids until then, and the runs still to be erased.
    former_memories: Sequence[str] = ()
    unerased: tuple[int, int] | None = None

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
    def is_held(self) -> bool:
        return bool(self.queue.items) and not self.is_busy

    @property
    def live(self) -> int | None:
        return self.head if self.standing and self.standing.status == "live" else None

    @property
    def tip(self) -> int:
        """The newest run of the current branch that has ended."""
        return self.tree.parent(self.head) if self.live else self.head


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is known of an ended run besides its messages and state."""

    standing: Standing
    started_at: int
    ended_at: int
    ending: Event | None
    # Whether it only holds messages that a caller brought, and no agent was called.
    imported: bool = False
    forwarded_props: Json = None
    resume: Json = None
    # When each message and call appeared, and its author if that is not the app.
    messages: dict[str, tuple[int, str | None]] = {}
    calls: dict[str, tuple[int, str | None]] = {}
    trail: StateTrail | None = None


class Ids(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The ids that a run brought into its thread, and those of the messages that it changed."""

    run_id: str
    messages: Sequence[str]
    calls: Sequence[str]
    changed: Sequence[str]
    has_instructions: bool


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
    new_items: dict[int, bytes] = {}
    old_items: list[int] = []
    # The edits to files, of a run by its number or of a move of the head by a negative one.
    edits: dict[int, bytes] = {}
    # The first and last of the runs whose rows are deleted.
    erases: tuple[int, int] | None = None
    # For the log: why the run that this ends has failed.
    failure: str = ""

    def size(self) -> int:
        size = sum(len(run.piece) + len(run.summary) + len(run.state or b"") for run in self.runs)
        size += sum(len(row.events) for row in self.logs) + sum(map(len, self.new_items.values()))
        return size + len(self.state or b"")
