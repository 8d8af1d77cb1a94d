"""What a request says of a thread's instructions, which are its system and developer messages."""

from collections.abc import Sequence

import msgspec

from threadkeep.agui.events import INSTRUCTION_ROLES, Message, is_aside

# Each instruction, after the id of the message that it goes before.
Placed = Sequence[tuple[str, Message]]
# In place of such an id: after the messages that the request brings.
AFTER_INPUT = ""


class Statement(msgspec.Struct, frozen=True):
    placed: Placed = ()
    # Whether these are all. Otherwise they update those with their ids, and add to the rest.
    is_whole: bool = False


def restated(history: Sequence[Message], statement: Statement) -> Placed | None:
    """All the thread's instructions, or None if they stay as they are.

    `history` ends in the run's input. It may lack old turns, but not their instructions.
    """
    current: list[tuple[str, Message]] = []
    pending: list[Message] = []
    places: dict[str, int] = {}
    for message in history:
        if not is_aside(message):
            places[message["id"]] = len(places)
            current += [(message["id"], each) for each in pending]
            pending = []
        elif message["role"] in INSTRUCTION_ROLES:
            pending.append(message)
    current += [(AFTER_INPUT, each) for each in pending]
    places[AFTER_INPUT] = len(places)
    wanted = list(statement.placed)
    if not statement.is_whole:
        given = {message["id"]: (before, message) for before, message in wanted}
        wanted = [(before, given.pop(m["id"], (before, m))[1]) for before, m in current]
        wanted += given.values()

    def essence(placed: Placed) -> list[tuple[int, str, str]]:
        """A client may give the same instruction a new id in each request."""
        return [(places.get(before, 0), each["role"], each["content"]) for before, each in placed]

    return None if essence(wanted) == essence(current) else wanted
