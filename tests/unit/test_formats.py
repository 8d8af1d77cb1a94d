"""Stored forms that the databases in tests/formats do not have."""

from base64 import b64decode

import pytest

from threadkeep.store import formats

PIECE = " ".join(str(n * n) for n in range(100)).encode()
PATCH = b64decode("eTO3MDcFmmYQXa2UX6BkpZSYkqKko1SQWJIB5OgXJ2aCuGWJOaWpQD4wUEdjfKjHuFJtLAA=")


def test_a_patch_that_was_compressed_by_its_piece_opens():
    expected = [{"op": "add", "path": "/said", "value": PIECE.decode()}]
    assert formats.load_patch(PATCH, 7, PIECE) == expected


@pytest.mark.parametrize("piece", [b"", PIECE.replace(b"49", b"50")])
def test_with_another_piece_it_is_damaged(piece):
    with pytest.raises(formats.Damaged):
        formats.load_patch(PATCH, 7, piece)
