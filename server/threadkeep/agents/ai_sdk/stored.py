"""The names and encodings that both ends of the stored format agree on."""

from typing import Any

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Json

Part = dict[str, Any]
Chunk = dict[str, Any]
UIMessage = dict[str, Any]

OUTLINE = "ai-sdk.message"
# The CUSTOM event for a chunk that changes no part.
PASSING = "ai-sdk.chunk"
# Our key in `metadata` and `forwardedProps`.
KEY = "aiSdk"
# In a part of an outline, the id of the message with its text or its call.
REF = "$message"
SETTLED = frozenset({"output-available", "output-error", "output-denied"})


def is_tool(part: Part) -> bool:
    return bool(part["type"] == "dynamic-tool" or part["type"].startswith("tool-"))


def result_id(ref: str) -> str:
    return f"{ref}.result"


def encode_output(output: Json) -> str:
    """A string stays as it is, unless it would be read back as something else."""
    if isinstance(output, str) and output and decode_output(output) is output:
        return output
    return codec.encode(output).decode()


def decode_output(content: Json) -> Json:
    try:
        return codec.decode(content) if isinstance(content, str) else content
    except msgspec.DecodeError:
        return content
