"""A branch's messages, joined from one piece for each run without replaying any event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Message, is_spoken
from threadkeep.agui.fold import Fold


class Piece(msgspec.Struct, array_like=True, gc=False):
    """What one run changed in the transcript."""

    count: int = 0
    spoken: int = 0
    inputs: int = 0
    opens_turn: bool = False
    # Newer versions of earlier runs' messages, and results that go after the message named.
    edits: Sequence[Message] = ()
    late: Sequence[tuple[str, Message]] = ()
    # The run's own messages as JSON, with commas between them and no brackets: ready to send.
    body: bytes = b""

    @classmethod
    def of(cls, fold: Fold, messages: list[Message] | None = None) -> "Piece":
        messages = fold.messages if messages is None else messages
        edits, late = codec.decode(codec.encode([list(fold.edits.values()), fold.late]))
        return cls(
            body=body_of(messages),
            count=len(messages) + len(late),
            spoken=sum(map(is_spoken, messages)),
            inputs=fold.inputs,
            opens_turn=any(message["role"] == "user" for message in messages[: fold.inputs]),
            edits=edits,
            late=late,
        )


def body_of(messages: Sequence[Message]) -> bytes:
    return codec.encode(messages)[1:-1]


def messages_in(bodies: Iterable[bytes]) -> list[Message]:
    messages: list[Message] = codec.decode(b"[%b]" % b",".join(filter(None, bodies)))
    return messages


def join(pieces: Sequence[Piece], later: Sequence[Piece] = ()) -> list[bytes]:
    """The body of each piece as it stands after all that follow it, `later` ones included."""
    changes = _Changes()
    for piece in reversed(later):
        changes.add(piece)
    bodies = []
    for piece in reversed(pieces):
        pending = changes.edits or changes.followers
        bodies.append(changes.apply(piece.body) if pending else piece.body)
        if piece.edits or piece.late:
            changes.add(piece)
    return bodies[::-1]


class _Changes:
    """Changes that newer pieces made, on their way back to the messages that they concern."""

    def __init__(self) -> None:
        self.edits: dict[str, Message] = {}
        self.followers: dict[str, list[Message]] = defaultdict(list)

    def add(self, piece: Piece) -> None:
        for message in piece.edits:
            self.edits.setdefault(message["id"], message)
        for after, result in reversed(piece.late):
            self.followers[after].insert(0, result)

    def apply(self, body: bytes) -> bytes:
        return body_of(list(self._changed(messages_in([body]))))

    def _changed(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            yield self.edits.pop(message["id"], message)
            yield from self._changed(self.followers.pop(message["id"], ()))
