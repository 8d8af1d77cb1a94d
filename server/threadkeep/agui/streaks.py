"""Nearly every event is a delta like the one before it, and so would pass the same checks."""

from threadkeep.agui import codec
from threadkeep.agui.events import DELTAS, Event
from threadkeep.agui.shapes import is_plain, is_timestamp


class Streak:
    """The deltas that follow one, and differ from it only in their text and time."""

    __slots__ = ("_fitted", "_sent", "deltas")

    def __init__(self, sent: Event, fitted: Event) -> None:
        self._sent, self._fitted = sent, fitted
        # As the thread has them. The caller takes them out.
        self.deltas: list[Event] = []

    @classmethod
    def after(cls, sent: Event, fitted: Event) -> Streak | None:
        """For an event as the agent sent it, and the last that the thread took of it."""
        is_whole = fitted["type"] in DELTAS and fitted["delta"] == sent.get("delta")
        return cls(sent, fitted) if is_whole and is_plain(sent) else None

    def add(self, event: Event) -> bool:
        text = event.get("delta")
        if type(text) is not str or not text or codec.has_halves(text):
            return False
        own = {"delta": text}
        if "timestamp" in self._sent:
            if not is_timestamp(event.get("timestamp")):
                return False
            own["timestamp"] = event["timestamp"]
        if self._sent | own != event:
            return False
        self.deltas.append(self._fitted | own)
        return True
