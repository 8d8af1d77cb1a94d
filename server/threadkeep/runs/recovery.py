"""Ends a run whose instance has died. It is not run again, since its tools have had effects."""

from threadkeep import clock
from threadkeep.agui.events import ENDINGS, run_error
from threadkeep.agui.log import Entry
from threadkeep.errors import Reason
from threadkeep.files.tracking import Tracker
from threadkeep.runs import endings
from threadkeep.runs.feed import Feed
from threadkeep.store import formats
from threadkeep.store.records import Change, LogRow
from threadkeep.threads.reading import Reading
from threadkeep.threads.replay import Replay

_LOST = run_error(Reason.INSTANCE_LOST.name, "The server that had this run was lost.")


async def end_orphan(
    reading: Reading, change: Change, stored: list[LogRow], spooled: LogRow | None, tracker: Tracker
) -> None:
    """Keep all that was stored or spooled. A run that had ended in an outage keeps its ending."""
    number, time, ending = reading.thread.head, clock.now(), _LOST
    replay = Replay(reading.key, Feed(number, await reading.state()), best_effort=True)
    replay.take(stored)
    feed = replay.feed
    for entry in formats.load_log(spooled) if spooled and not feed.damage else ():
        if entry is None or entry.position > feed.log.end:
            break  # The disk was full. What follows the gap would not fit on.
        if entry.event["type"] in ENDINGS:
            ending = entry.event
        elif entry.position == feed.log.end:
            feed.add(entry.event, entry.time)

    if reading.thread.standing:
        feed.fold.opening = feed.fold.opening or {"runId": reading.thread.standing.run_id}
    if feed.damage:  # The log stays as it is, for each reader to deal with as it was asked to.
        change.logs = formats.dump_log(number, [Entry(replay.position, time, ending)])
    else:
        change.compacts = number
        endings.compact_log(change, feed, ending, time)
    await tracker.record(change, feed.fold)
    was_stopped = reading.thread.stopping
    endings.end_run(change, feed, ending, time)
    endings.release_queue(change, 0, was_stopped=was_stopped)
