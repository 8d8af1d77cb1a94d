"""MySQL's replies read the same wherever they are cut. `test_store` has the real ones."""

import pymysql
import pytest
from pymysql.constants import FIELD_TYPE

from threadkeep.store.replies import Replies

OK, END = b"\0\0\0\2\0\0\0", b"\xfe\0\0\2\0"
ROWS = [(-1, b""), (None, b"\xff" * 251), (2**40, b"\xfe"), (0, None)]


def packets(*payloads):
    return b"".join(len(each).to_bytes(4, "little") + each for each in payloads)


def cell(value):
    if value is None:
        return b"\xfb"
    data = b"%d" % value if isinstance(value, int) else value
    return (b"%c" % len(data) if len(data) < 251 else b"\xfc%c\0" % len(data)) + data


def column(kind):
    return b"\3def\0\0\0\1c\0\x0c\x3f\0\0\0\0\0%c\0\0\0\0\0" % kind


def result(rows):
    columns = column(FIELD_TYPE.LONGLONG), column(FIELD_TYPE.BLOB)
    return packets(b"\2", *columns, END, *(b"".join(map(cell, row)) for row in rows), END)


@pytest.mark.parametrize("step", [1, 2, 3, 5, 64, 10_000])
def test_only_the_last_byte_ends_the_last_reply(step):
    data, replies = result([(1, b"earlier")]) + packets(OK) + result(ROWS), Replies()
    for at in range(0, len(data), step):
        assert replies.count < 3
        assert at + replies.missing <= len(data)
        replies.feed(data[at : at + step])
    assert (replies.count, replies.rows) == (3, ROWS)


def test_a_refusal_leaves_the_count_of_the_statements_before_it():
    replies = Replies()
    with pytest.raises(pymysql.IntegrityError, match="1062, 'taken'"):
        replies.feed(packets(OK, OK, b"\xff\x26\x04#23000taken"))
    assert replies.count == 2
