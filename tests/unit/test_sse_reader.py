import pytest

from threadkeep.agents.sse import SseReader

STREAM = (
    b'\xef\xbb\xbfdata: {"a":1}\n\n: a comment\n\nevent: message\nid: 7\ndata:{"b":\ndata: 2}\n\n'
    b'data: {"c":"\xe4\xbd\xa0"}\n\n\n\ndata: [DONE]\n\ndata: {"d":4}'
)
EVENTS = [b'{"a":1}', b'{"b":\n 2}', '{"c":"你"}'.encode(), b'{"d":4}']


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_any_line_ending_cut_anywhere_gives_the_same_events(newline):
    stream = STREAM.replace(b"\n", newline)
    for size in range(1, len(stream) + 1):
        reader = SseReader()
        chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
        assert [data for chunk in chunks for data in reader.feed(chunk)] + reader.close() == EVENTS


def test_an_event_that_was_cut_short_is_not_one():
    reader = SseReader()
    assert reader.feed(b'data: {"type":"RUN_FINI') + reader.close() == []
