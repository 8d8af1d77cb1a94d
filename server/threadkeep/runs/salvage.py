"""Ends a run whose proper ending the database will never take, so that its thread is free."""

from itertools import takewhile

from msgspec.structs import replace

from threadkeep.agui import codec
from threadkeep.agui.events import Event, run_error
from threadkeep.agui.log import Entry, merged
from threadkeep.files.tracking import Tracker
from threadkeep.limits import MIB
from threadkeep.model import transitions
from threadkeep.model.facts import RunEnded
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.summary import summarise
from threadkeep.model.thread import Thread
from threadkeep.runs.ending import drop_rows_for_successor
from threadkeep.store import formats
from threadkeep.store.database import Unstorable
from threadkeep.store.records import Change, RunRow
from threadkeep.threads.threads import Threads

_LARGE_EVENT_BYTES = MIB


def failure_for(cause: Unstorable) -> Event:
    return run_error(cause.reason.name, f"The run could not be stored whole. {cause.message}")


async def salvage(
    threads: Threads,
    key: ThreadKey,
    thread: Thread,
    run: Run,
    failure: Event,
    time: int,
    tracker: Tracker,
) -> None:
    """Commit the failure with as many of the run's events as are taken, but not with its state."""
    stored = (await (await threads.read(key)).replay(run.number)).stored_end
    rest = [] if run.damage else run.log.since(stored)
    small = list(takewhile(lambda entry: len(codec.encode(entry)) < _LARGE_EVENT_BYTES, rest))
    for entries in [rest, small] if len(small) < len(rest) else [rest]:
        change = Change(key, thread)
        await tracker.record(change, run.fold)
        try:
            await threads.commit(_ending(change, run, stored, entries, failure, time))
        except Unstorable:
            continue
        return
    await threads.commit(_ending(Change(key, thread), run, stored, [], failure, time))


def _ending(
    change: Change, run: Run, stored: int, entries: list[Entry], failure: Event, time: int
) -> Change:
    thread, number = change.thread, run.number
    end = entries[-1].end if entries else stored
    drop_rows_for_successor(change)
    change.truncates = number, stored  # A flush may have got in since the log was read.
    change.logs += formats.dump_log(number, merged([*entries, Entry(end, time, failure)]))
    # Readers work out from the log what is left empty.
    change.runs.append(RunRow(number, thread.tree.parent(number), b"", b"", b"", None))
    standing = summarise(run.fold, change.key.user_id, failure, time, end + 1).standing
    change.thread = transitions.end(
        thread, replace(standing, lost=True), thread.trail, time, was_stopped=False, queue_delay=0
    )
    change.facts.append(RunEnded.of(run, standing, failure, time))
    return change
