"""Reads a request to the model, whatever wording a framework wraps around the conversation.

Everything that a test says is a *mark*: a letter for its kind, a number, and maybe a letter for
its version. U2b is an edit of the second user message.

    U  user text    C  a tool call's argument    P  a photo
    A  an answer    R  a tool's result           S  a value in the shared state
"""

import base64
import json
import random
import re
import struct
import zlib
from functools import cache

_MARK = re.compile(r"(?:\b|(?<=\\n))[UACRS]\d{1,2}[a-z]?\b")
# A recap or a summary: earlier turns, retold in a JSON array.
_RETOLD = re.compile(r"\[\s*[{\"].*[}\"]\s*\]", re.DOTALL)
# LlamaIndex passes the results of earlier runs as user messages.
_KINDS = {"user": "UPR", "assistant": "AC", "tool": "R"}


@cache
def photo(mark):
    """A PNG in base64, large enough to be stored apart from its message."""
    side, noise = 520, random.Random(mark)
    rows = b"".join(b"\0" + noise.randbytes(side) for _ in range(side))
    header = struct.pack(">IIB4x", side, side, 8)
    png = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        png += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return base64.b64encode(png).decode()


def _parts(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message):
    return "\n".join(part["text"] for part in _parts(message) if part["type"] == "text")


def images_of(message):
    return [part["image_url"]["url"] for part in _parts(message) if part["type"] == "image_url"]


def _photo_mark(url):
    return next((mark for mark in ("P1", "P2") if url.endswith(photo(mark))), "P?")


class Prompt:
    def __init__(self, messages):
        self.text = "\n".join(map(text_of, messages))
        # The marks in the messages' own words. One in the wrong role reads as "user:A1".
        self.said = []
        # The marks of each recap or summary.
        self.retold = []
        # The value of the shared state that the model was told last.
        self.state = None
        for message in messages:
            self._read(message)

    def _read(self, message):
        role, text = message["role"], text_of(message)
        if role != "tool" and (found := _RETOLD.search(text)) and _MARK.search(found[0]):
            self.retold.append([mark for mark in _MARK.findall(found[0]) if mark[0] != "S"])
            text = text.replace(found[0], " ")
        arguments = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
        marks = _MARK.findall(" ".join([text, *arguments]))
        for mark in [*marks, *map(_photo_mark, images_of(message))]:
            if mark[0] != "S":
                self.said.append(mark if mark[0] in _KINDS.get(role, "") else f"{role}:{mark}")
            elif role not in ("assistant", "tool"):
                self.state = mark

    @property
    def story(self):
        """The conversation as the model can read it: what is only retold, and then the rest."""
        retold = dict.fromkeys(mark for marks in self.retold for mark in marks)
        return [mark for mark in retold if mark not in self.said] + self.said

    def summary(self):
        """What a summariser that loses nothing makes of this."""
        return json.dumps(_MARK.findall(self.text))

    def __str__(self):
        retold = [f"[{' '.join(marks)}]" for marks in self.retold]
        return " ".join([*retold, *self.said, *filter(None, [self.state])])
