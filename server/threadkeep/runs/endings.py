"""The change that ends a run: its row, its compacted log, and its thread's new standing."""

from msgspec.structs import replace

from threadkeep.agui import codec, patch
from threadkeep.agui.events import Event, Json
from threadkeep.agui.log import Entry, merged
from threadkeep.agui.transcript import Piece
from threadkeep.model.summary import ids_of, summarise
from threadkeep.runs.feed import Feed
from threadkeep.store import formats
from threadkeep.store.records import Change, RunRow, StateTrail

# What passing over one run costs a reader of state, as so many bytes of patch.
_BYTES_PER_RUN = 100


def end_run(change: Change, feed: Feed, ending: Event, time: int) -> None:
    """Add the row of the thread's head, and update the thread. The caller sees to the log."""
    thread, number, fold = change.thread, feed.number, feed.fold
    trail, state_patch = _extend_trail(thread.trail, number, feed.state_before, fold.state)
    summary = summarise(fold, change.key.user_id, ending, time, feed.log.end + 1)
    # Without a piece, each reader finds the damage and deals with it as it was asked to.
    piece = b"" if feed.damage else formats.dump_piece(Piece.of(fold), number)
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
    if ending["type"] == "RUN_ERROR":
        change.failure = f"{ending.get('code', 'RUN_ERROR')} {ending['message'][:300]}"
    if state_patch:
        change.state = formats.dump(fold.state)
    change.thread = replace(
        thread, standing=summary.standing, trail=trail, stopping=False, updated_at=time
    )


def compact_log(change: Change, feed: Feed, ending: Event, time: int, start: int = 1) -> None:
    """Add the run's merged log, from after its opening row."""
    entries = merged([*feed.log.since(start), Entry(feed.log.end, time, ending)])
    change.logs += formats.dump_log(feed.number, entries)


def release_queue(change: Change, delay: float, *, was_stopped: bool) -> None:
    """Make the next item due if the run that has just ended allows it."""
    thread = change.thread
    queue = thread.queue
    succeeded = thread.standing is not None and thread.standing.status == "succeeded"
    if queue.urgent:
        queue = replace(queue, due_at=thread.updated_at)
    elif queue.items and succeeded and not was_stopped:
        queue = replace(queue, due_at=thread.updated_at + round(delay * 1000))
    change.thread = replace(thread, queue=queue)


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
