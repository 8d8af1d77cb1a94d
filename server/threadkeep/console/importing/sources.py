"""The files to read in a path: itself, or those in it if it is a folder or a zip archive."""

import gzip
import io
import json
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

Opener = Callable[[], IO[bytes]]

_DATA = re.compile(r".*\.((json|jsonl|ndjson)(\.gz)?|zip)", re.IGNORECASE)
# An export of ChatGPT's has other JSON files too, which hold no conversations.
_CHATGPT = re.compile(r"conversations(-\d+)?\.json")


class Source(NamedTuple):
    name: str
    text: IO[str]
    # How much of it has been read, from 0 to 1.
    share_read: Callable[[], float]
    # The other files of its folder or archive, by their paths in that.
    neighbours: Mapping[str, Opener]


def sources_in(path: Path) -> Iterator[Source]:
    if path.is_dir():
        files = (each for each in sorted(path.rglob("*")) if each.is_file())
        yield from _among(str(path), {str(f.relative_to(path)): partial(_open, f) for f in files})
    elif path.is_file():
        with path.open("rb") as file:
            yield from _within(str(path), file, {})
    else:  # A pipe, which cannot be read twice.
        is_stdin = str(path) == "-"
        with TemporaryFile() as copy, sys.stdin.buffer if is_stdin else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.seek(0)
            yield from _within("stdin" if is_stdin else str(path), copy, {})


def _among(folder: str, files: Mapping[str, Opener]) -> Iterator[Source]:
    names = {name: PurePosixPath(name).name for name in files}
    data = [name for name, last in names.items() if _DATA.fullmatch(last) and last[0] != "."]
    for name in [name for name in data if _CHATGPT.fullmatch(names[name])] or data:
        with files[name]() as file:
            yield from _within(f"{folder}/{name}", file, files)


def _within(name: str, file: IO[bytes], neighbours: Mapping[str, Opener]) -> Iterator[Source]:
    size, magic = _size(file), _head(file)
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            members = sorted(each.filename for each in archive.infolist() if not each.is_dir())
            yield from _among(name, {each: partial(archive.open, each) for each in members})
        return
    plain: Any = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
    # Bytes that are not text are kept, so that the line that has them can be named.
    with io.TextIOWrapper(plain, json.detect_encoding(_head(plain)), "surrogateescape") as text:
        yield Source(name, text, lambda: file.tell() / (size or 1), neighbours)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _head(file: IO[bytes]) -> bytes:
    head = file.read(4)
    file.seek(0)
    return head
