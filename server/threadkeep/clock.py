import time


def now() -> int:
    """Milliseconds since the Unix epoch. Times are for people; nothing is ordered by them."""
    return time.time_ns() // 1_000_000
