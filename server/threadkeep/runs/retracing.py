"""Holds a run that was rebuilt from its source against what its last owner stored."""

from threadkeep.agui import codec
from threadkeep.agui.events import DELTAS, NOTE
from threadkeep.agui.log import Entry, merged
from threadkeep.model.run import Run
from threadkeep.store import formats
from threadkeep.store.records import Change


def goes_on_from(run: Run, stored: Run) -> bool:
    """Whether the stored log is the start of the run's, however their deltas were merged."""
    if stored.damage or run.log.end < stored.log.end:
        return False
    known = merged(stored.log.since(0))
    rebuilt = merged(run.log.since(0))[: len(known)]
    if rebuilt[-1].end > stored.log.end and rebuilt[-1].event["type"] in DELTAS:
        last = rebuilt[-1]
        text = last.event["delta"][: stored.log.end - last.position]
        rebuilt[-1] = Entry(last.position, last.time, last.event | {"delta": text})
    return [*map(_content, known)] == [*map(_content, rebuilt)]


def extend_log(change: Change, run: Run, stored: Run) -> None:
    """Store what the run has beyond the stored log. What is stored keeps its times."""
    times = {entry.position: entry.time for entry in stored.log.since(0)}
    for entry in run.log.since(0):
        entry.time = times.get(entry.position, entry.time)
    run.fold.message_stamps |= stored.fold.message_stamps
    run.fold.call_stamps |= stored.fold.call_stamps
    change.truncates = run.number, stored.stored_end  # A flush may have got in since it was read.
    change.logs += formats.dump_log(run.number, run.log.since(stored.stored_end))


def replace_log(change: Change, run: Run) -> None:
    """Store the run in place of the log, with a note that makes its viewers start over."""
    first = run.log.since(0, 1)[0]
    note = first.event[NOTE] | {"rewritten": change.thread.handovers}
    first.event = run.fold.opening = first.event | {NOTE: note}
    change.truncates = run.number, 0
    change.logs += formats.dump_log(run.number, [first])  # An ending keeps this row as it is.
    change.logs += formats.dump_log(run.number, run.log.since(first.end))


def _content(entry: Entry) -> bytes:
    return codec.encode([entry.position, entry.event])
