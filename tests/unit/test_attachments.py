import gc
import json
import random
import weakref

import pytest

from tests.support.attachments import MIB, data_url, encoded, inline, photo
from threadkeep.agents import Unfinished
from threadkeep.agents.sse import SseReader
from threadkeep.agui.attachments import Detacher
from threadkeep.agui.long_strings import next_long_string

LONG = encoded(photo(1))


def long_strings(data, stride):
    """As they are found in data that grows by this much at a time."""
    found, start = [], 0
    for size in range(stride, len(data) + stride, stride):
        while (span := next_long_string(data[:size], start))[1] is not None:
            found.append(json.loads(data[slice(*span)]))
            start = span[1]
        start = span[0]
    return found


@pytest.mark.parametrize("stride", [77_777, len(LONG) + 3, 100 * MIB])
@pytest.mark.parametrize("indent", [None, 1])
def test_long_strings_are_found_however_the_json_arrives(stride, indent):
    value = {
        "a": [LONG, "short", data_url(photo(2))],
        "content": LONG,
        "nested": json.dumps({"b": LONG}),
        "quoted": f'"{LONG}',
        "c": {"d": LONG},
    }
    found = long_strings(json.dumps(value, indent=indent).encode(), stride)
    assert found == [LONG, data_url(photo(2)), LONG]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("seed", range(5))
def test_a_long_event_is_handed_on_in_parts_that_add_up_to_it(seed, newline):
    long = {"spaces": " " * 3 * MIB, "more": [LONG] * 4}
    events = [{"a": 1}, long, {"b": 2}, long]
    lines = [json.dumps(each, indent=None if seed % 2 else 0).encode() for each in events]
    stream = b"\n\n: a comment\n".join(
        b"data: " + line.replace(b"\n", b"\ndata:") for line in lines
    )
    stream, cuts, reader, parts = (
        stream.replace(b"\n", newline),
        random.Random(seed),
        SseReader(),
        [],
    )
    while stream:
        size = cuts.choice([1, 3, 50_000, 400_000])
        parts, stream = parts + reader.feed(stream[:size]), stream[size:]
    parts += reader.close()
    assert max(map(len, parts)) < 2 * MIB
    joined = b"".join(each if isinstance(each, Unfinished) else each + b"\0" for each in parts)
    assert [*map(json.loads, joined.split(b"\0")[:-1])] == events


def test_the_bytes_are_freed_without_the_collector():
    """The server seldom runs it, so a cycle would keep each turn's attachments in memory."""
    gc.disable()
    try:
        detacher = Detacher(1)
        detacher.detach([{"source": inline(photo(1))}])
        assert detacher.contents
        alive = weakref.ref(detacher)
        del detacher
        assert alive() is None
    finally:
        gc.enable()
