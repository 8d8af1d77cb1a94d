import time

DAY = 86_400_000


def now() -> int:
    """Milliseconds since the Unix epoch. Runs and events are ordered by number, not by this."""
    return time.time_ns() // 1_000_000
