"""What the load generator asks for, and its checks that each answer was whole."""

import asyncio
import re
from bisect import bisect_left
from itertools import accumulate

from tests.bench.scripts import words

_TOKEN = re.compile(rb"\((\d+)@(\d+)\)")


def milliseconds(nanoseconds):
    return nanoseconds / 1e6


def whole(parts):
    return b"".join(body for _, body in parts)


def arrivals(parts):
    """Gives the time by which so many bytes had come."""
    ends = list(accumulate(len(body) for _, body in parts))
    return lambda size: parts[bisect_left(ends, size)][0]


async def short_turn(connection, thread_id, size=1000):
    """Milliseconds to the first token."""
    parts, sent = await connection.run(thread_id, f"short {size}")
    data = whole(parts)
    assert connection.has_finished(data)
    return milliseconds(arrivals(parts)(data.index(words(size).encode()) + size) - sent)


async def live_run(door, thread_id, tokens, delay=0, pace=50):
    """The response to a paced run, to be judged by `delays` once the load is over."""
    await asyncio.sleep(delay)
    connection = await door.open()
    try:
        return await connection.run(thread_id, f"live {tokens} {pace}")
    finally:
        connection.close()


def tokens_in(parts, count):
    """When each token was sent and when it came. All of them must have, once and in order."""
    found, arrival = list(_TOKEN.finditer(whole(parts))), arrivals(parts)
    assert [int(token[1]) for token in found] == list(range(count)), "a token was lost"
    return [(int(token[2]), arrival(token.end())) for token in found]


def delays(parts, count, since=0):
    """How late each token came, in milliseconds, of those that were sent after a time."""
    return [milliseconds(came - sent) for sent, came in tokens_in(parts, count) if sent > since]


async def history(connection, thread_id, messages, limit=0):
    """Milliseconds to the end of a thread's history."""
    parts, sent = await connection.history(thread_id, limit)
    assert connection.count_messages(whole(parts)) == messages
    return milliseconds(parts[-1][0] - sent)
