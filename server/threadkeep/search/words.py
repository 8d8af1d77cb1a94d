"""Text as terms. A term is the hash of a word, or of one or two letters of an unspaced script.

The index is stored, so none of this can change without all of it being built anew.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from operator import add
from typing import NamedTuple
from zlib import crc32

import regex

from threadkeep import limits
from threadkeep.agui.events import Message, text_of
from threadkeep.errors import Error, Reason

_STRETCH = 16 * 1024
_TERMS_A_WORD = 6
_MOST_CHARACTERS = 2**16

# Korean has spaces, but joins its particles to the word before.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_LETTER = r"[\p{L}\p{N}\p{M}]"
_UNSPACED = rf"[{_LETTER}&&[{''.join(rf'\p{{sc={name}}}' for name in _SCRIPTS)}ー]]"
SPACED = rf"[{_LETTER}--{_UNSPACED}]"
# Accents, the vowel points of Hebrew and Arabic, and what takes no room, such as a soft hyphen.
_IGNORED = regex.compile(
    r"(?V1)[\u0300-\u036f\u0640\u064b-\u065f\u0670[\p{Hebrew}&&\p{Mn}][\p{DI}--\u200b]]+"
)
# To Unicode, these are letters of their own.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
_STROKED = regex.compile(f"[{''.join(_PLAIN)}]")


class _Keeping(dict[int, str]):
    """A table for `str.translate` that makes all other characters spaces.

    That and `split` take a twentieth of the time of a search for words.
    """

    def __init__(self, letters: str, alone: str = "(?!)") -> None:
        self._letters, self._alone = regex.compile(f"(?V1){letters}"), regex.compile(alone)

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kept = character if self._letters.match(character) else " "
        kept = f" {character} " if self._alone.match(character) else kept
        if len(self) < _MOST_CHARACTERS:
            self[code] = kept
        return kept


# An emoji is a word by itself.
_ONLY_SPACED, _ONLY_UNSPACED = _Keeping(SPACED, r"\p{Extended_Pictographic}"), _Keeping(_UNSPACED)


class Word(NamedTuple):
    text: str
    # If not, it may be any part of a longer stretch of letters.
    is_spaced: bool
    # A run that has the word has all of these.
    terms: tuple[int, ...]


def folded(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _STROKED.sub(lambda match: _PLAIN[match[0]], bare))


def words_of(query: str) -> list[Word]:
    if len(query.encode()) > limits.QUERY_BYTES:
        raise limits.exceeded("query", limits.QUERY_BYTES)
    plain = folded(query)
    spaced, unspaced = (plain.translate(each).split() for each in (_ONLY_SPACED, _ONLY_UNSPACED))
    words = [Word(each, True, (crc32(each.encode()),)) for each in dict.fromkeys(spaced)]
    for letters in dict.fromkeys(unspaced):
        parts = _pairs(letters) or [letters]
        some = parts[:: math.ceil(len(parts) / _TERMS_A_WORD)]
        words.append(Word(letters, False, tuple(_hashes(some))))
    if len(words) > limits.QUERY_WORDS:
        message = f"The query has more than the limit of {limits.QUERY_WORDS} words."
        raise Error(Reason.LIMIT_EXCEEDED, message)
    return words


def terms_of(text: str) -> set[int]:
    plain = folded(text)
    terms = set(map(crc32, plain.translate(_ONLY_SPACED).encode().split()))
    for letters in plain.translate(_ONLY_UNSPACED).split():
        terms.update(_hashes([*letters, *_pairs(letters)]))
    return terms


def searched(messages: Iterable[Message]) -> Iterator[tuple[str, str]]:
    """The id and text of each message that a search covers. An end user may see all of these."""
    for message in messages:
        if message["role"] in ("user", "assistant") and message.get("content"):
            yield message["id"], text_of(message)


def stretches(text: str) -> Iterator[tuple[int, str]]:
    """Parts that are quick to work on, each with its start. No word is cut, and no pair is lost."""
    start = 0
    while len(text) - start > _STRETCH:
        end = start + _STRETCH
        space = max(text.rfind(each, end - _STRETCH // 2, end) for each in " \n")
        yield start, text[start : space if space > 0 else end]
        start = space if space > 0 else end - limits.QUERY_BYTES
    yield start, text[start:]


def _pairs(letters: str) -> list[str]:
    return [*map(add, letters, letters[1:], strict=False)]


def _hashes(parts: Iterable[str]) -> Iterator[int]:
    return map(crc32, map(str.encode, parts))
