"""The write-behind buffer of one live run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from threadkeep.agui.log import Entry, Log
from threadkeep.errors import Error
from threadkeep.model.keys import ThreadKey
from threadkeep.store import formats
from threadkeep.store.records import LogRow
from threadkeep.store.spool import Spool, SpoolFull


@dataclass(eq=False, slots=True)
class Buffer:
    """The part of a run's log that is not known to be stored."""

    key: ThreadKey
    number: int
    log: Log
    # Called when the run turns out to have been ended or taken by another instance.
    on_fenced: Callable[[], None] = lambda: None
    on_spool_full: Callable[[SpoolFull], None] = lambda _: None
    # Called when an event is larger than the database takes.
    on_oversized: Callable[[Error], None] = lambda _: None
    # The thread's count of handovers when this instance became the owner.
    handovers: int = 0
    # The log up to this position, which is this many entries, has been cut into rows.
    position: int = field(init=False)
    entries: int = field(init=False)
    # Rows are kept as they were cut until they are stored, so that a repeated write is the same.
    rows: list[LogRow] = field(default_factory=list)
    # When the oldest event in `rows` was received, and how many of them are in the spool.
    oldest: int = 0
    spooled: int = 0
    # Whether more than the run's opening event may be stored.
    has_flushed: bool = field(init=False)
    closed: bool = False

    def __post_init__(self) -> None:
        self.start_here()

    def start_here(self) -> None:
        """All that the log has now is stored."""
        self.position, self.entries = self.log.end, len(self.log)
        self.has_flushed, self.closed = self.position > 1, False

    def cut(self) -> None:
        if entries := self.log.since(self.position):
            self.oldest = self.oldest if self.rows else entries[0].time
            self.rows += formats.dump_log(self.number, entries)
            self.position, self.entries, self.has_flushed = self.log.end, len(self.log), True

    def spool(self, spool: Spool, ending: Entry | None = None) -> None:
        self.cut()
        rows, self.spooled = self.rows[self.spooled :], len(self.rows)
        try:
            spool.add(self.key, rows + formats.dump_log(self.number, [ending] if ending else []))
        except SpoolFull as error:
            self.on_spool_full(error)
