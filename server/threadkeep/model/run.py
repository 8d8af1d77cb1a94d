"""One run's events so far."""

from threadkeep.agui.events import INSTRUCTION_ROLES, TEXT, Event, Json
from threadkeep.agui.fold import Fold
from threadkeep.agui.log import Log, shrink


class Run:
    """Keeps each event twice: in the log, and folded into messages and state."""

    def __init__(self, number: int, state: Json) -> None:
        self.number = number
        self.fold = Fold(state)
        self.state_before = self.fold.state
        self.log = Log()
        # False once positions here may differ from those in the store.
        self.is_exact = True
        self.damage: str | None = None
        # How far its stored log has been read. Past damage, that differs from the end of `log`.
        self.stored_end = 0
        # The ids of system and developer messages that the agent streamed.
        self.instructions: set[str] = set()

    @property
    def id(self) -> str:
        return str(self.fold.opening.get("runId", ""))

    @property
    def has_ended(self) -> bool:
        return self.fold.ending is not None

    def record(self, event: Event, time: int) -> None:
        """Raises `Violation`, and then changes nothing."""
        state, kind = self.fold.state, event["type"]
        self.fold.apply(event, time)
        self.log.append(shrink(event, state) if kind == "STATE_SNAPSHOT" else event, time)
        if kind == TEXT.opener:
            name = event["messageId"]
            if INSTRUCTION_ROLES & {event.get("role"), self.fold.by_id[name]["role"]}:
                self.instructions.add(name)
