"""What a run knows of the runs before it."""

from collections.abc import Container

import msgspec

from threadkeep.agui import transcript
from threadkeep.agui.events import INSTRUCTION_ROLES, Message, calls_of
from threadkeep.agui.names import Past
from threadkeep.threads.reading import Reading
from threadkeep.threads.turns import newest_turns


async def recall(reading: Reading, parent: int, prelude: list[Message], spoken: int) -> Past:
    """The turns before a run, back to at least `spoken` messages. With 0, all of them."""
    index, branch = await reading.index(), reading.thread.tree.branch(parent)
    if spoken:
        numbers = await newest_turns(reading, reversed(branch), spoken, lambda p: p.spoken, least=2)
    else:
        numbers = list(branch)
    messages = transcript.messages_in(transcript.join(await reading.pieces(numbers))) + prelude
    return Past(
        messages,
        whole=not numbers or not reading.thread.tree.parent(numbers[0]),
        message_ids=_Either(index.messages, {message["id"] for message in prelude}),
        call_ids=_Either(index.calls, {c["id"] for m in prelude for c in calls_of(m)}),
        run_ids=index.runs,
    )


async def older_instructions(reading: Reading, parent: int, past: Past) -> list[Message]:
    if past.whole:
        return []
    index, branch = await reading.index(), reading.thread.tree.branch(parent)
    numbers = [number for number in index.with_instructions if number in branch]
    later = await reading.pieces(index.changers(numbers, branch))
    messages = transcript.messages_in(transcript.join(await reading.pieces(numbers), later))
    recent = {message["id"] for message in past.messages}
    return [m for m in messages if m["role"] in INSTRUCTION_ROLES and m["id"] not in recent]


class _Either(msgspec.Struct, frozen=True):
    first: Container[str]
    second: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.first or name in self.second
