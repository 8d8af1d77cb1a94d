"""What a run knows of the runs before it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import msgspec

from threadkeep.agui import transcript
from threadkeep.agui.agent_view import AgentView
from threadkeep.agui.events import INSTRUCTION_ROLES, Message, calls_of
from threadkeep.agui.names import Past
from threadkeep.agui.transcript import Piece
from threadkeep.agui.window import Window
from threadkeep.threads.reading import Reading


@dataclass
class Recalled:
    """The newest runs of a branch, and the instructions from before them."""

    instructions: list[Message]
    pieces: dict[int, Piece]
    # Each run's messages, as they stand after the newest.
    runs: dict[int, list[Message]]
    is_whole: bool

    @property
    def messages(self) -> list[Message]:
        return [*self.instructions, *(m for messages in self.runs.values() for m in messages)]

    def view(self, window: Window, since: int, tag: str) -> AgentView:
        view = AgentView(since, tag)
        view.add_instructions(self.instructions)
        for number, messages in self.runs.items():
            start = window.cut.start if window.cut and window.cut.made_in == number else None
            view.add_run(number, self.pieces[number], messages, start)
        return view


async def recall(reading: Reading, parent: int, first: int, new: Mapping[int, Piece]) -> Recalled:
    """The runs from `first` to `parent`, and then those that are not stored yet."""
    index, branch = await reading.index(), reading.thread.tree.branch(parent)
    stated = index.latest_statement(branch)
    older = [n for n in index.with_instructions if stated <= n < first and n in branch]
    older += [number for number in index.changers(older, branch) if number < first]
    numbers = [*sorted(older), *branch.between(first, parent)]
    pieces = dict(zip(numbers, await reading.pieces(numbers), strict=True)) | dict(new)
    joined = transcript.join(list(pieces.values()))
    runs = dict(zip(pieces, transcript.messages_of_each(joined), strict=True))

    # Some may go before messages that were not read.
    statements = (p.instructions for p in reversed(pieces.values()) if p.instructions is not None)
    unplaced = {message["id"]: message for _, message in next(statements, ())}
    for message in (m for messages in runs.values() for m in messages) if unplaced else ():
        unplaced.pop(message["id"], None)
    earlier = [m for n in sorted(older) for m in runs.pop(n) if m["role"] in INSTRUCTION_ROLES]
    return Recalled(
        [*unplaced.values(), *earlier], pieces, runs, next(iter(branch), first) >= first
    )


async def past_of(reading: Reading, recalled: Recalled, view: AgentView) -> Past:
    """The past of the last run that was recalled."""
    index, tree = await reading.index(), reading.thread.tree
    *earlier, _ = recalled.runs.items()
    imported = [message for n, messages in earlier if n > tree.size for message in messages]
    return Past(
        [message for _, messages in earlier for message in messages],
        whole=recalled.is_whole,
        view=view,
        message_ids=_Either(index.messages, {message["id"] for message in imported}),
        call_ids=_Either(index.calls, {c["id"] for m in imported for c in calls_of(m)}),
        run_ids=index.runs,
    )


async def whole_history(reading: Reading, parent: int) -> list[Message]:
    pieces = await reading.pieces(list(reading.thread.tree.branch(parent)))
    return transcript.messages_in(transcript.join(pieces))


class _Either(msgspec.Struct, frozen=True):
    first: Container[str]
    second: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.first or name in self.second
