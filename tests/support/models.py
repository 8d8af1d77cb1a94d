"""The frameworks' own test models, set to obey the last message and note what they see.

"wait" and "announce" call the examples' tools of those names, and "announce twice" makes two calls
in one answer. Anything else is echoed.
"""

import json
from uuid import uuid4

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

CALLS = {
    "wait": [{"seconds": 600}],
    "wait a little": [{"seconds": 0}],
    "announce": [{"text": "news"}],
    "announce twice": [{"text": "news"}, {"text": "weather"}],
}


class Brain:
    def __init__(self):
        # What the model was last given, as (role, text or tool call id).
        self.seen = []

    def think(self, seen):
        """A reply's text, and each call's name and arguments. Refuses what providers refuse."""
        self.seen = seen
        calls = [text for role, text in seen if role == "call"]
        assert sorted(calls) == sorted(text for role, text in seen if role == "result"), seen
        role, text = seen[-1]
        if role == "user" and text in CALLS:
            return "", [(text.split()[0], json.dumps(each)) for each in CALLS[text]]
        return ("Done." if role == "result" else f"re: {text}"), []

    def heard(self):
        return [text for role, text in self.seen if role == "user"]


def pydantic_ai_model(brain):
    roles = {
        "user-prompt": "user",
        "text": "assistant",
        "tool-call": "call",
        "tool-return": "result",
    }

    async def stream(messages, info):
        parts = [part for message in messages for part in message.parts if part.part_kind in roles]
        seen = [(roles[p.part_kind], getattr(p, "tool_call_id", None) or p.content) for p in parts]
        text, calls = brain.think(seen)
        for index, (name, arguments) in enumerate(calls):
            yield {index: DeltaToolCall(name, arguments, tool_call_id=str(uuid4()))}
        for character in text:
            yield character

    return FunctionModel(stream_function=stream)


def langchain_model(brain):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _stream(self, messages, stop=None, run_manager=None, **options):
            seen = []
            for message in messages:
                if message.type == "tool":
                    seen.append(("result", message.tool_call_id))
                elif message.type != "system":
                    seen.append(("user" if message.type == "human" else "assistant", message.text))
                    seen += [("call", call["id"]) for call in getattr(message, "tool_calls", [])]
            text, calls = brain.think(seen)
            for index, (name, arguments) in enumerate(calls):
                for chunk in ({"name": name, "id": str(uuid4()), "args": ""}, {"args": arguments}):
                    message = AIMessageChunk("", tool_call_chunks=[chunk | {"index": index}])
                    yield ChatGenerationChunk(message=message)
            if text:
                self.messages = iter([text])
                yield from super()._stream(messages, stop, run_manager, **options)

    return Model(messages=iter([]))
