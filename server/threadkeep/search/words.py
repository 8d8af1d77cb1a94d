"""Text as terms. A term is the hash of a word, or of one or two letters of an unspaced script.

The index is stored, so none of this can change without all of it being built anew.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import regex

from threadkeep import limits
from threadkeep.agui.events import Message, text_of
from threadkeep.errors import Error, Reason

_STRETCH = 16 * 1024
_TERMS_A_WORD = 6

# Korean has spaces, but joins its particles to the word before.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_LETTER = r"[\p{L}\p{N}\p{M}]"
_UNSPACED = rf"[{_LETTER}&&[{''.join(rf'\p{{sc={name}}}' for name in _SCRIPTS)}ー]]"
SPACED = rf"[{_LETTER}--{_UNSPACED}]"
# An emoji is a word by itself.
_WORDS = regex.compile(rf"(?V1)({SPACED}+)|({_UNSPACED}+|\p{{Extended_Pictographic}})")
# Accents, the vowel points of Hebrew and Arabic, and what takes no room, such as a soft hyphen.
_IGNORED = regex.compile(
    r"(?V1)[\u0300-\u036f\u0640\u064b-\u065f\u0670[\p{Hebrew}&&\p{Mn}][\p{DI}--\u200b]]+"
)
# To Unicode, these are letters of their own.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
_STROKED = regex.compile(f"[{''.join(_PLAIN)}]")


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
    words = []
    for spaced, unspaced in dict.fromkeys(_WORDS.findall(folded(query))):
        parts = _pairs(unspaced) or [spaced or unspaced]
        some = parts[:: -(len(parts) // -_TERMS_A_WORD)]
        words.append(Word(spaced or unspaced, bool(spaced), tuple(_hashes(some))))
    if len(words) > limits.QUERY_WORDS:
        message = f"The query has more than the limit of {limits.QUERY_WORDS} words."
        raise Error(Reason.LIMIT_EXCEEDED, message)
    return words


def terms_of(text: str) -> set[int]:
    parts: list[str] = []
    for spaced, unspaced in set(_WORDS.findall(folded(text))):
        parts += [spaced] if spaced else [*unspaced, *_pairs(unspaced)]
    return set(_hashes(parts))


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
    return [first + second for first, second in pairwise(letters)]


def _hashes(parts: Iterable[str]) -> Iterator[int]:
    return map(crc32, map(str.encode, parts))
