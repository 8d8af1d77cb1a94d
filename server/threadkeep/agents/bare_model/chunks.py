"""What is read of a streamed chat completion. Servers send null for whatever they lack."""

from typing import Any

import msgspec

from threadkeep.agui import codec
from threadkeep.agui.events import Json, Violation
from threadkeep.errors import Error, Reason


class Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallDelta] | None = None


class Choice(msgspec.Struct):
    delta: Delta | None = None
    finish_reason: str | None = None


class Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None

    def in_agui(self) -> Json:
        counts = {
            "inputTokens": self.prompt_tokens,
            "outputTokens": self.completion_tokens,
            "totalTokens": self.total_tokens,
            "cachedInputTokens": (self.prompt_tokens_details or Details()).cached_tokens,
            "reasoningTokens": (self.completion_tokens_details or Details()).reasoning_tokens,
        }
        return {name: count for name, count in counts.items() if count is not None}


class Chunk(msgspec.Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


def read(data: bytes) -> Chunk:
    try:
        return msgspec.convert(codec.parse(data), Chunk)
    except (Violation, msgspec.ValidationError) as error:
        message = f"The model's server sent something other than a chat completion: {error}"
        raise Error(Reason.AGENT_VIOLATION, message) from None
