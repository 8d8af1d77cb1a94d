"""Finds a query's words in a text, and gives the text around them as it was written."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from threadkeep.search.words import SPACED, Word, folded, stretches
from threadkeep.tasks import Stint

_BEFORE, _LENGTH = 40, 160
_JOINS_ON = regex.compile(f"(?V1){SPACED}")


class Match(NamedTuple):
    message_id: str
    snippet: str


async def best_match(texts: Iterable[tuple[str, str]], words: Sequence[Word]) -> Match | None:
    """Of (id, text), the first with the most of the words. None if none has any."""
    best, most, stint = None, 0, Stint()
    for name, text in texts:
        found: set[Word] = set()
        snippet = ""
        for start, stretch in stretches(text):
            plain = folded(stretch)
            places = {word: at for word in words if (at := _find(word, plain)) >= 0}
            if places and not found:
                snippet = _around(text, start + _unfolded(stretch, min(places.values())))
            found.update(places)
            if len(found) == len(words):
                return Match(name, snippet)
            await stint.pause_if_long()
        if len(found) > most:
            best, most = Match(name, snippet), len(found)
    return best


def _find(word: Word, plain: str) -> int:
    at = -1
    while (at := plain.find(word.text, at + 1)) >= 0 and word.is_spaced:
        neighbours = plain[at - 1 : at] + plain[at + len(word.text) :][:1]
        if not _JOINS_ON.search(neighbours):
            break
    return at


def _unfolded(text: str, place: int) -> int:
    """Where in a text that is which has this place once the text is folded."""
    if text.isascii():
        return place
    at = 0
    for step in (512, 16, 1):
        while at < len(text) and (length := len(folded(text[at : at + step]))) <= place:
            at, place = at + step, place - length
    return min(at, len(text))


def _around(text: str, at: int) -> str:
    start = max(at - _BEFORE, 0)
    if start and (space := text.find(" ", start, at)) >= 0:
        start = space + 1
    end = start + _LENGTH
    return "…" * bool(start) + " ".join(text[start:end].split()) + "…" * (end < len(text))
