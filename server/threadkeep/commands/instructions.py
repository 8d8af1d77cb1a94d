"""Reads a request's system and developer messages. One that carries the conversation states them
all, with their text and places. One that carries only new messages adds to them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from threadkeep.agui import transcript
from threadkeep.agui.events import Message, is_aside
from threadkeep.agui.instructions import AFTER_INPUT, Statement
from threadkeep.runs.request import RunRequest
from threadkeep.threads.reading import Reading


class Instructions(NamedTuple):
    # Those that are stored as input, before the user's new messages.
    added: Sequence[Message] = ()
    statement: Statement | None = None


async def read_instructions(
    reading: Reading,
    request: RunRequest,
    parent: int,
    added: Sequence[Message],
    runs_with: Callable[[str], list[int]],
) -> Instructions:
    """`added` are the request's other messages that the run will bring."""
    roles = request.caller.policy.instruction_roles
    places = {m["id"]: at for at, m in enumerate(request.messages) if m["role"] in roles}
    given = {at: request.checked(at) for at in places.values()}
    if not given and not (roles and (await reading.index()).with_instructions):
        return Instructions()

    new, branch = {message["id"] for message in added}, reading.thread.tree.branch(parent)

    def is_on_branch(name: str) -> bool:
        return name in new or any(run in branch for run in runs_with(name))

    is_whole = await _carries_conversation(reading, request, new, starts_with_one=0 in given)
    placed: list[tuple[str, Message]] = []
    pending: list[Message] = []
    for at, message in enumerate(request.messages):
        name = message["id"]
        if at in given:
            pending.append(given[at])
        elif pending and not is_aside(message) and is_on_branch(name):
            placed += [(name, each) for each in pending]
            pending = []
    placed += [(AFTER_INPUT, each) for each in pending]
    if is_whole:
        return Instructions((), Statement(placed, is_whole=True))
    seen = [(before, each) for before, each in placed if runs_with(each["id"])]
    unseen = [each for _, each in placed if not runs_with(each["id"])]
    return Instructions(unseen, Statement(seen) if seen else None)


async def _carries_conversation(
    reading: Reading, request: RunRequest, new: set[str], *, starts_with_one: bool
) -> bool:
    """A window of the newest turns does only if it starts with an instruction."""
    ids = [message["id"] for message in request.messages if not is_aside(message)]
    if not ids or len(request.messages) == 1:
        return False
    if starts_with_one and not new.issuperset(ids):
        return True
    async for _, piece in reading.walk(reading.thread.tree.branch(reading.thread.tip)):
        for message in transcript.messages_in([piece.body]):
            if not is_aside(message):
                return bool(message["id"] == ids[0])
    return not new.issuperset(ids)
