"""Reads a stored log back into a run, and finds what is wrong with it."""

import logging
from collections.abc import Callable

from threadkeep.agui import reopen
from threadkeep.agui.events import Event, Violation, run_error
from threadkeep.agui.log import Entry, after
from threadkeep.errors import Reason
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.store import formats
from threadkeep.store.records import LogRow

logger = logging.getLogger(__name__)


class Replay:
    """A strict replay stops at the first damage. One by best effort skips each bad event."""

    def __init__(
        self,
        key: ThreadKey,
        run: Run,
        *,
        best_effort: bool,
        record: Callable[[Event, int], None] | None = None,
    ) -> None:
        """`record` takes the place of the run's own, for a caller that passes events on."""
        self.key = key
        self.run = run
        self._best_effort = best_effort
        self._record = record or run.record

    @property
    def is_stopped(self) -> bool:
        return self.run.damage is not None and not self._best_effort

    def take(self, rows: list[LogRow]) -> None:
        """Rows start where the last ones ended or, after a log was compacted, before that."""
        start = self.run.stored_end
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

    def expect_ending(self) -> None:
        if self.run.fold.ending is None and not self.is_stopped:
            self._note("the last events are missing")

    def _apply(self, entry: Entry) -> None:
        if entry.position < self.run.stored_end:
            self._note(f"the event at position {entry.position} is repeated")
            return
        if entry.position > self.run.stored_end:
            self._note(f"the event at position {self.run.stored_end} is missing or out of order")
            if self.is_stopped:
                return
        self.run.stored_end = entry.end
        try:
            if self.run.damage and entry.event["type"] == "RUN_FINISHED":
                for closer in reopen.closers(self.run.fold):
                    self._record(closer, entry.time)
            self._record(entry.event, entry.time)
        except Violation as violation:
            self._note(str(violation))

    def _note(self, damage: str) -> None:
        logger.warning("run %d of %r is damaged: %s", self.run.number, self.key, damage)
        self.run.damage = self.run.damage or damage
        self.run.is_exact = False


def damage_error(damage: str) -> Event:
    message = f"The stored history is damaged: {damage}. Ask with best_effort for the rest."
    return run_error(Reason.HISTORY_DAMAGED.name, message)
