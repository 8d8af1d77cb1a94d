"""Reads a stored log back into a feed, and finds what is wrong with it."""

import logging

from threadkeep.agui import reopen
from threadkeep.agui.events import Violation
from threadkeep.agui.log import Entry, after
from threadkeep.runs.feed import Feed
from threadkeep.store import formats
from threadkeep.store.records import LogRow, ThreadKey

logger = logging.getLogger(__name__)


class Replay:
    """A strict replay stops at the first damage. One by best effort skips each bad event."""

    def __init__(self, key: ThreadKey, feed: Feed, *, best_effort: bool) -> None:
        self.key = key
        self.feed = feed
        self.position = 0
        self._best_effort = best_effort

    @property
    def is_stopped(self) -> bool:
        return self.feed.damage is not None and not self._best_effort

    def take(self, rows: list[LogRow]) -> None:
        """Replay rows that start at `position` or, after a log was compacted, before it."""
        start = self.position
        entries = [entry for row in rows for entry in formats.load_log(row)]
        if self._best_effort:
            entries.sort(key=lambda entry: entry.position if entry else -1)
        for entry in entries:
            if self.is_stopped:
                break
            if entry is None:
                self._note("an event is unreadable")
            elif entry.position >= start:
                self._apply(entry)
            elif entry.end > start:
                self._apply(after(start, [entry])[0])
        self.feed.tell()

    def expect_ending(self) -> None:
        if self.feed.fold.ending is None and not self.is_stopped:
            self._note("the last events are missing")

    def _apply(self, entry: Entry) -> None:
        if entry.position < self.position:
            self._note(f"the event at position {entry.position} is repeated")
            return
        if entry.position > self.position:
            self._note(f"the event at position {self.position} is missing or out of order")
            if self.is_stopped:
                return
        self.position = entry.end
        try:
            if self.feed.damage and entry.event["type"] == "RUN_FINISHED":
                for closer in reopen.closers(self.feed.fold):
                    self.feed.record(closer, entry.time)
            self.feed.record(entry.event, entry.time)
        except Violation as violation:
            self._note(str(violation))

    def _note(self, damage: str) -> None:
        logger.warning("run %d of %r is damaged: %s", self.feed.number, self.key, damage)
        self.feed.damage = self.feed.damage or damage
        self.feed.is_exact = False
