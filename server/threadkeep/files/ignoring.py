"""Patterns in gitignore syntax, read as git reads them."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

from wcmatch import glob

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
_FOLDERS = 10_000


class _Pattern(NamedTuple):
    matcher: glob.WcMatcher[str]
    is_for_folders: bool
    takes_back: bool


class Ignored:
    def __init__(self, lines: Iterable[str]) -> None:
        """Raises `ValueError` for a line that is no pattern."""
        self._patterns = [pattern for line in lines if (pattern := _parse(line))][::-1]
        self._has_folder = lru_cache(_FOLDERS)(partial(self._matches, is_folder=True))

    def has(self, path: str) -> bool:
        """A folder's path ends in a slash. No pattern takes back what is in an ignored folder."""
        if any(self._has_folder(path[: slash.start()]) for slash in re.finditer("/", path)):
            return True
        return not path.endswith("/") and self._matches(path, is_folder=False)

    def _matches(self, path: str, *, is_folder: bool) -> bool:
        for pattern in self._patterns:
            if (is_folder or not pattern.is_for_folders) and pattern.matcher.match(path):
                return not pattern.takes_back
        return False


def _parse(line: str) -> _Pattern | None:
    # Spaces at the end count only after a backslash.
    if not (match := re.fullmatch(r"(!?)((?:\\.|[^\\])*?)(/?) *", line)):
        raise ValueError(f"{line!r} ends in a backslash")
    takes_back, text, slash = match.groups()
    if not text or line.startswith("#"):
        return None
    anchored = text.removeprefix("/") if "/" in text else f"**/{text}"
    return _Pattern(glob.compile(anchored, flags=_FLAGS), bool(slash), bool(takes_back))
