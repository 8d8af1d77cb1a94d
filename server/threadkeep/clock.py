import time
from datetime import UTC, datetime

DAY = 86_400_000


def now() -> int:
    """Milliseconds since the Unix epoch. Runs and events are ordered by number, not by this."""
    return time.time_ns() // 1_000_000


def iso(moment: int) -> str:
    """As JavaScript writes one."""
    text = datetime.fromtimestamp(moment / 1000, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")
