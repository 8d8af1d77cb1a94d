"""Keeps ids unique in a thread, while the agent goes on using the ids that it chose.

A client appends to a message or call whose id it knows, so a reused id would corrupt an earlier
turn. The new name carries the old one, which needs no table to be mapped back.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, filterfalse

from threadkeep.agui.agent_view import AgentView
from threadkeep.agui.events import Message, ToolCall, calls_of, original
from threadkeep.agui.fold import Fold


@dataclass
class Past:
    """What a run knows of the runs before it."""

    # The newest messages of the branch, or all of them if `whole`.
    messages: list[Message] = field(default_factory=list)
    whole: bool = True
    # Every id in the thread, on any branch.
    message_ids: Container[str] = frozenset()
    call_ids: Container[str] = frozenset()
    run_ids: Container[str] = frozenset()
    # Calls without a result that this run carries on from, such as one that was just approved.
    open_calls: frozenset[str] = frozenset()
    # What the agent was given, this run's input included.
    view: AgentView = field(default_factory=AgentView)
    has_recap: bool = False

    @cached_property
    def by_id(self) -> dict[str, Message]:
        """The latest message for each id that the agent knows."""
        sent = {self.view.id_of(held): held.stored for held in self.view if held.is_in_history}
        return {original(message["id"]): message for message in self.messages} | sent

    @cached_property
    def calls(self) -> dict[str, tuple[Message, ToolCall]]:
        """The latest call, with its message, for each id that the agent knows."""
        return {self.view.call_id_of(c["id"]): (m, c) for m in self.messages for c in calls_of(m)}


class Names:
    """The thread's name for each id that the agent has used in one run.

    Each kind has names of its own, since some agents give one id to, say, their reasoning and
    their text. The kinds are "text", "reasoning", "tool", "activity", "span" and "call".
    """

    def __init__(self, fold: Fold, past: Past, run_number: int) -> None:
        self.past = past
        self._fold = fold
        self.run_number = run_number
        self._aliases: dict[tuple[str, str], str] = {}
        self._given: set[str] = set()

    def find(self, kind: str, name: str) -> str | None:
        return self._aliases.get((kind, name))

    def lookup(self, kind: str, name: str) -> Message | None:
        """The message that the agent means, in this run or before it, as it stands now."""
        earlier = self.past.by_id.get(name)
        alias = self.find(kind, name) or (earlier["id"] if earlier else name)
        return self._fold.by_id.get(alias, earlier)

    def message(self, kind: str, name: str) -> str:
        return self.find(kind, name) or self.new_message(kind, name)

    def new_message(self, kind: str, name: str) -> str:
        alias = self._assign(kind, name, self._has_message)
        self._given.add(alias)
        return alias

    def span(self, name: str) -> str:
        return self._assign("span", name, self.past.message_ids.__contains__)

    def call(self, name: str) -> str:
        _, earlier = self.past.calls.get(name, (None, None))
        return self.find("call", name) or (earlier["id"] if earlier else name)

    def new_call(self, name: str, *, names_message: bool = False) -> str:
        """Name a call. One with no parent lends its id to the message that is made for it."""

        def is_taken(alias: str) -> bool:
            if alias in self.past.call_ids or alias in self._fold.call_stamps:
                return True
            return alias == self.find("call", name) or (names_message and self._has_message(alias))

        alias = self._assign("call", name, is_taken)
        if names_message:
            self._aliases.setdefault(("text", name), alias)
        return alias

    def rename(self, kind: str, name: str, alias: str) -> None:
        """The agent has a new id for something that the thread knows."""
        self._aliases[kind, name] = alias

    def _has_message(self, alias: str) -> bool:
        return any(alias in ids for ids in (self._given, self._fold.by_id, self.past.message_ids))

    def _assign(self, kind: str, name: str, is_taken: Callable[[str], bool]) -> str:
        alias = name
        if is_taken(name) or original(name) != name:
            renamed = f"{name}~tk{self.run_number}"
            candidates = chain([renamed], (f"{renamed}.{n}" for n in count(2)))
            alias = next(filterfalse(is_taken, candidates))
        self._aliases[kind, name] = alias
        return alias
