"""The files that tool results declare, as `files: [{path, content?, encoding?, deleted?}]`."""

import base64
import logging
from collections.abc import Iterator
from contextlib import suppress

from threadkeep.agui import codec
from threadkeep.agui.events import Json, Message, Violation
from threadkeep.agui.fold import Fold
from threadkeep.errors import Error
from threadkeep.workspaces import check_path

logger = logging.getLogger(__name__)


def declared_files(fold: Fold, workspace_path: str = "") -> dict[str, bytes | None]:
    """The last contents that a run's tools gave each path, or None if they deleted it."""
    files: dict[str, bytes | None] = {}
    brought = {message["id"] for message in fold.messages[: fold.inputs]}
    for name in fold.message_stamps:  # In the order of arrival, which may not be that of display.
        message = fold.by_id.get(name)
        if message and message["role"] == "tool" and name not in brought:
            for entry in _entries(message):
                try:
                    path = entry["path"].removeprefix(
                        f"{workspace_path}/" if workspace_path else ""
                    )
                    files[check_path(path)] = (
                        None if entry.get("deleted") is True else _contents(entry)
                    )
                except (Error, ValueError) as error:
                    logger.warning("a tool result's file %r was left out: %s", entry["path"], error)
    return files


def _entries(result: Message) -> Iterator[dict[str, Json]]:
    """Those that say what a file holds. Tools that only list files use the same key."""
    content = result["content"]
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    holders = [result.get("metadata")]
    for text in texts:
        if '"files"' in text:
            with suppress(Violation):
                holders.insert(-1, codec.parse(text))
    for holder in holders:
        entries = holder.get("files") if isinstance(holder, dict) else None
        for entry in entries if isinstance(entries, list) else ():
            has_path = isinstance(entry, dict) and isinstance(entry.get("path"), str)
            if has_path and (entry.get("deleted") is True or isinstance(entry.get("content"), str)):
                yield entry


def _contents(entry: dict[str, Json]) -> bytes:
    encoding = str(entry.get("encoding") or "utf-8").lower()
    if encoding == "base64":
        return base64.b64decode("".join(entry["content"].split()), validate=True)
    if encoding not in ("utf-8", "utf8", "text"):
        raise ValueError("encoding: expected utf-8 or base64")
    return str(entry["content"]).encode()
