"""A branch's messages, joined from one piece for each run without replaying any event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import INSTRUCTION_ROLES, NOTE, Json, Message, is_spoken
from threadkeep.agui.fold import Fold
from threadkeep.agui.instructions import AFTER_INPUT, Placed


class Piece(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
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
    # If set, these replace the instructions of all earlier runs.
    instructions: Placed | None = None
    # For the agent's view alone: how it differs, and the messages that were cut short.
    view: Json = None
    unfinished: Sequence[str] = ()
    # The inputs that the agent gets in the user's words.
    quoted: Sequence[str] = ()

    @classmethod
    def of(cls, fold: Fold, messages: list[Message] | None = None) -> Piece:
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
            instructions=fold.opening.get(NOTE, {}).get("instructions"),
            quoted=fold.opening.get(NOTE, {}).get("quoted", ()),
            view=fold.view,
            unfinished=fold.unfinished() or (),
        )


def body_of(messages: Sequence[Message]) -> bytes:
    return codec.encode(messages)[1:-1]


def messages_in(bodies: Iterable[bytes]) -> list[Message]:
    messages: list[Message] = codec.decode(b"[%b]" % b",".join(filter(None, bodies)))
    return messages


def has_instructions(body: bytes) -> bool:
    """If not, it certainly has none, as the encoding is our own."""
    return b'"role":"system"' in body or b'"role":"developer"' in body


def messages_of_each(bodies: Iterable[bytes]) -> list[list[Message]]:
    return [codec.decode(b"[%b]" % body) for body in bodies]


def inputs_of(piece: Piece, joined: list[Message]) -> list[Message]:
    """The messages that came with a run's request. `joined` often spares decoding them again."""
    is_plain = piece.inputs == 1 and piece.opens_turn and joined[0]["role"] == "user"
    return joined[:1] if is_plain else messages_in([piece.body])[: piece.inputs]


def join(pieces: Sequence[Piece], later: Sequence[Piece] = ()) -> list[bytes]:
    """The body of each piece as it stands after all that follow it, `later` ones included."""
    changes = _Changes()
    for piece in reversed(later):
        changes.place_instructions(piece)
        changes.add(piece)
    bodies = []
    for piece in reversed(pieces):
        changes.place_instructions(piece)
        bodies.append(changes.apply(piece) if changes.may_concern(piece.body) else piece.body)
        if piece.edits or piece.late or piece.instructions is not None:
            changes.add(piece)
    return bodies[::-1]


class _Changes:
    """Changes that newer pieces made, on their way back to the messages that they concern."""

    def __init__(self) -> None:
        self.edits: dict[str, Message] = {}
        self.followers: dict[str, list[Message]] = defaultdict(list)
        # The newest set of instructions, by the message that they go before.
        self._leaders: dict[str, list[Message]] | None = None
        self._drops_instructions = False

    def may_concern(self, body: bytes) -> bool:
        if self.edits or self.followers:
            return True
        return self._leaders is not None and (
            has_instructions(body)
            or any(not name or codec.encode(name) in body for name in self._leaders)
        )

    def place_instructions(self, piece: Piece) -> None:
        """Unlike other changes, these may concern the piece's own messages."""
        if piece.instructions is not None and self._leaders is None:
            self._leaders = defaultdict(list)
            for before, message in piece.instructions:
                self._leaders[before].append(message)

    def add(self, piece: Piece) -> None:
        if piece.instructions is not None and self._leaders is not None:
            self._leaders.pop(AFTER_INPUT, None)
            self._drops_instructions = True
        for message in piece.edits:
            self.edits.setdefault(message["id"], message)
        for after, result in reversed(piece.late):
            self.followers[after].insert(0, result)

    def apply(self, piece: Piece) -> bytes:
        messages = messages_in([piece.body])
        if self._leaders:
            messages[piece.inputs : piece.inputs] = self._leaders.pop(AFTER_INPUT, ())
        return body_of(list(self._changed(messages)))

    def _changed(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            if self._leaders:
                yield from self._leaders.pop(message["id"], ())
            if not (self._drops_instructions and message["role"] in INSTRUCTION_ROLES):
                yield self.edits.pop(message["id"], message)
            yield from self._changed(self.followers.pop(message["id"], ()))
