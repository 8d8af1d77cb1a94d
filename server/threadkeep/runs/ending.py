"""The change that ends a run: its row, its compacted log, its files, and its thread's standing."""

from typing import NamedTuple

from msgspec.structs import replace

from threadkeep.agui import codec, patch
from threadkeep.agui.events import Event, Json, run_finished
from threadkeep.agui.log import Entry, merged
from threadkeep.agui.transcript import Piece
from threadkeep.files.tracking import Tracker
from threadkeep.model import transitions
from threadkeep.model.facts import RunEnded
from threadkeep.model.run import Run
from threadkeep.model.summary import ids_of, summarise
from threadkeep.model.thread import Standing, StateTrail, Status
from threadkeep.store import formats
from threadkeep.store.records import Change, RunRow

# What passing over one run costs a reader of state, as so many bytes of patch.
_BYTES_PER_RUN = 100


class Wait(NamedTuple):
    """A run that waited, and how the thread stood then."""

    number: int
    standing: Standing | None
    trail: StateTrail


async def end_run(
    change: Change,
    run: Run,
    ending: Event,
    time: int,
    tracker: Tracker,
    *,
    was_stopped: bool,
    queue_delay: float,
) -> Status:
    """End the thread's live run, for its owner or for whoever took it over."""
    await tracker.record(change, run.fold)
    drop_rows_for_successor(change)
    if run.damage:  # The log stays as it is, for each reader to deal with as it was asked to.
        change.logs += formats.dump_log(run.number, [Entry(run.stored_end, time, ending)])
    else:
        change.compacts = run.number
        _add_log(change, run, ending, time, start=1)  # The opening event has a row already.
    standing, trail = _add_row(change, run, ending, time)
    change.thread = transitions.end(
        change.thread,
        standing,
        trail,
        time,
        was_stopped=was_stopped,
        queue_delay=round(queue_delay * 1000),
    )
    change.facts.append(RunEnded.of(run, standing, ending, time))
    return standing.status


def drop_rows_for_successor(change: Change) -> None:
    if resumable := change.thread.resumable:
        change.old_items += resumable.rows


def restore_wait(change: Change, run: Run, waiting: Wait) -> None:
    """Add to the ending of a run whose agent never began: the thread waits as it did before."""
    assert waiting.standing is not None
    if change.thread.tree.parent(run.number) == waiting.number:
        change.thread = transitions.take_back(change.thread, waiting.standing, waiting.trail)
        change.state = change.state and formats.dump(run.state_before)


def end_import(change: Change, run: Run, time: int) -> None:
    """End a run that was opened in the same change, and only holds what a caller brought."""
    ending = run_finished(change.key.thread_id, run.id)
    _add_log(change, run, ending, time, start=0)
    change.thread = transitions.end_import(
        change.thread, *_add_row(change, run, ending, time), time
    )


def _add_log(change: Change, run: Run, ending: Event, time: int, *, start: int) -> None:
    entries = merged([*run.log.since(start), Entry(run.log.end, time, ending)])
    change.logs += formats.dump_log(run.number, entries)


def _add_row(change: Change, run: Run, ending: Event, time: int) -> tuple[Standing, StateTrail]:
    thread, number, fold = change.thread, run.number, run.fold
    trail, state_patch = _extend_trail(thread.trail, number, run.state_before, fold.state)
    summary = summarise(fold, change.key.user_id, ending, time, run.log.end + 1)
    # Without a piece, each reader finds the damage and deals with it as it was asked to.
    piece = b"" if run.damage else formats.dump_piece(Piece.of(fold), number)
    change.runs.append(
        RunRow(
            number=number,
            parent=thread.tree.parent(number),
            piece=piece,
            ids=formats.dump(ids_of(fold), number),
            summary=formats.dump(replace(summary, trail=trail), number),
            state=formats.dump_patch(state_patch, number, piece) if state_patch else None,
        )
    )
    if state_patch:
        change.state = formats.dump(fold.state)
    return summary.standing, trail


def _extend_trail(
    trail: StateTrail, number: int, before: Json, after: Json
) -> tuple[StateTrail, patch.Patch]:
    """Store a patch, or the whole state once reading the patches would cost twice as much."""
    changes = patch.diff(before, after)
    if not changes:
        return trail, changes
    patch_bytes = trail.patch_bytes + len(codec.encode(changes))
    cost = patch_bytes + (number - trail.first) * _BYTES_PER_RUN
    if trail.first and cost < 2 * len(codec.encode(after)):
        return StateTrail(trail.first, number, patch_bytes), changes
    return StateTrail(number, number), [{"op": "add", "path": "", "value": after}]
