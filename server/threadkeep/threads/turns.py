"""Finds the newest whole turns of a branch, reading no more of it than that takes."""

from collections.abc import Callable, Iterable

from threadkeep.agui import codec
from threadkeep.agui.transcript import Piece
from threadkeep.threads.reading import Reading


async def newest_turns(
    reading: Reading,
    runs: Iterable[int],
    limit: int,
    size_of: Callable[[Piece], int],
    *,
    least: int = 1,
    live: Piece | None = None,
    most_bytes: int | None = None,
) -> list[int]:
    """Of runs given newest first, those of the whole turns within a limit, oldest first.

    With `most_bytes` it stops at the run that passes them, even in the middle of a turn.
    """
    kept: list[int] = []
    turn: list[int] = []
    size = size_of(live) if live else 0
    room = most_bytes
    turns = int(bool(live and live.opens_turn))
    async for number, piece in reading.walk(runs):
        size += size_of(piece)
        if size > limit and turns >= least:
            return kept[::-1]
        turn.append(number)
        if piece.opens_turn:
            kept += turn
            turn, turns = [], turns + 1
        if room is not None and (room := room - _bytes_in(piece)) < 0:
            break
    return (kept + turn)[::-1]


def _bytes_in(piece: Piece) -> int:
    changes = [piece.edits, piece.late]
    return len(piece.body) + (len(codec.encode(changes)) if any(changes) else 0)
