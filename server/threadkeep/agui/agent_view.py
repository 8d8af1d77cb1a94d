"""The *agent's view* of a branch: what a client wired straight to the agent would hold and resend.

History never loses an earlier turn, but an agent's snapshots may remove, summarise, redact and
rename. Each run stores how its last snapshot differs from the history, so the view is rebuilt by
going through the runs, and no text is stored twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import count

import msgspec

from threadkeep.agui import patch, transcript
from threadkeep.agui.events import INSTRUCTION_ROLES, Message, original
from threadkeep.agui.patch import Patch
from threadkeep.agui.quoting import with_quotes
from threadkeep.agui.tags import tagged
from threadkeep.agui.transcript import Piece


class Differences(msgspec.Struct, omit_defaults=True):
    """How a snapshot differs from the view before its run, followed by that run's messages."""

    removed: list[str] = []
    # Each leads from a message as it is stored, and replaces any patch of an earlier run.
    patches: dict[str, Patch] = {}
    # The agent's new ids, by the thread's.
    ids: dict[str, str] = {}
    call_ids: dict[str, str] = {}
    # What goes after each key, or else first: keys that moved, and messages that history lacks.
    placed: list[tuple[str | None, list[str | Message]]] = []


class Held(msgspec.Struct, gc=False):
    """One message of the view."""

    # Its id is the message's key, which is unique in the thread.
    stored: Message
    run: int
    # The run in which the agent chose its id. It is 0 for a caller's, and for unfinished text.
    named_in: int = 0
    name: str | None = None
    changes: Patch | None = None
    is_in_history: bool = True

    @property
    def key(self) -> str:
        return str(self.stored["id"])

    @property
    def message(self) -> Message:
        if self.changes:
            with suppress(patch.PatchFailed):
                changed: Message = patch.apply(self.stored, self.changes)
                return changed
        return self.stored

    @property
    def is_instruction(self) -> bool:
        """Whether it is one of the thread's instructions, which no snapshot changes."""
        return self.is_in_history and self.stored["role"] in INSTRUCTION_ROLES


class AgentView:
    def __init__(self, since: int = 0, tag: str = "") -> None:
        """`since` is the first run that the agent had under its thread id, whose tag is `tag`."""
        self.since, self.tag = since, tag
        self.call_ids: dict[str, str] = {}
        # How many messages were cut from its start, and the keys of others that are not sent.
        self.omitted = 0
        self.unsent: set[str] = set()
        # Whether the agent is sent the messages as they are stored, activity included.
        self.is_verbatim = False
        self._held: dict[str, Held] = {}

    @classmethod
    def changed(cls, known: Iterable[Held], number: int, differences: Differences) -> AgentView:
        """A copy of some messages, as a snapshot in a run has left them."""
        view = cls()
        view._held = {held.key: copy(held) for held in known}
        view._apply(number, differences)
        return view

    def __iter__(self) -> Iterator[Held]:
        return iter(self._held.values())

    def id_of(self, held: Held) -> str:
        """The id under which the agent is sent a message."""
        name = held.name or original(held.stored["id"])
        # A model's provider knows its reasoning by that id.
        is_kept = held.named_in >= self.since or held.stored["role"] == "reasoning"
        return name if is_kept else tagged(name, self.tag)

    def new_id(self, name: str) -> str:
        """The same for a message that we make up."""
        return tagged(name, self.tag)

    def call_id_of(self, call_id: str) -> str:
        return self.call_ids.get(call_id) or original(call_id)

    def add_instructions(self, messages: Iterable[Message]) -> None:
        """Take those of runs that are otherwise left out."""
        self._held |= {m["id"]: Held(m, 0) for m in messages if m["role"] in INSTRUCTION_ROLES}

    def add_run(
        self, number: int, piece: Piece, messages: list[Message], start: str | None = None
    ) -> None:
        """Take a run's messages, as they stand in the history of the whole branch.

        `start` is where the view was cut for that run, if it was.
        """
        brought = {each["id"] for each in transcript.inputs_of(piece, messages)}
        if piece.quoted:
            stored = {message["id"] for message in messages}
            messages = with_quotes(messages, set(piece.quoted))
            brought |= {message["id"] for message in messages} - stored
        for message in messages:
            key = message["id"]
            is_ours = key in brought or key in piece.unfinished
            is_ours |= message["role"] in INSTRUCTION_ROLES
            self._held[key] = Held(message, number, 0 if is_ours else number)
        for _, result in piece.late:
            if held := self._held.get(result["id"]):
                held.named_in = number
        if start is not None:
            self.cut(start)
        if piece.view:
            self._apply(number, msgspec.convert(piece.view, Differences))

    def cut(self, start: str) -> int:
        """Drop all before a key but instructions. Returns how many that an agent could be sent."""
        dropped = 0
        for key, held in list(self._held.items()) if start in self._held else ():
            if key == start:
                break
            if not held.is_instruction:
                dropped += self._held.pop(key).stored["role"] != "activity"
        return dropped

    def _apply(self, number: int, differences: Differences) -> None:
        for key, changes in differences.patches.items():
            if held := self._held.get(key):
                held.changes = changes
        for key, name in differences.ids.items():
            if held := self._held.get(key):
                held.name, held.named_in = name, number
        self.call_ids |= differences.call_ids
        for key in differences.removed:
            self._held.pop(key, None)
        keys = (f"~view{number}.{n}" for n in count())

        def take(item: str | Message) -> Held | None:
            if isinstance(item, str):
                return self._held.pop(item, None)
            return Held(item | {"id": next(keys)}, number, number, item["id"], is_in_history=False)

        self._place([(at, [*filter(None, map(take, items))]) for at, items in differences.placed])

    def _place(self, groups: Sequence[tuple[str | None, list[Held]]]) -> None:
        """Only the tail is rebuilt, as an agent may regroup its newest messages in every run."""
        followers, tail = dict(groups), []
        sought = set(followers)
        while sought and self._held:
            key, held = self._held.popitem()
            sought.discard(key)
            tail += [*reversed(followers.pop(key, ())), held]
        tail.reverse()
        at = next((i for i, held in enumerate(tail) if not held.is_instruction), len(tail))
        tail[at:at] = followers.pop(None, ())
        # The rest followed messages that are gone by now, and were older than all of history here.
        at = next((i for i in range(at, len(tail)) if tail[i].is_in_history), len(tail))
        tail[at:at] = [held for group in followers.values() for held in group]
        self._held |= {held.key: held for held in tail}
