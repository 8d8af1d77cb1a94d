"""An OpenAI-compatible model that says what a test tells it to, and records what it is sent."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass, field
from uuid import uuid4

from aiohttp import web

from tests.frameworks.prompts import Prompt
from tests.frameworks.refusals import refusal


def calls(tool, *arguments):
    """A reply that calls a tool once for each of the arguments. A string stands for its `key`."""
    deltas = []
    for index, each in enumerate(arguments):
        text = json.dumps({"key": each} if isinstance(each, str) else each)
        opening = {"id": f"call_{uuid4().hex}", "type": "function"}
        for part in (
            opening | {"function": {"name": tool, "arguments": ""}},
            {"function": {"arguments": text[:5]}},
            {"function": {"arguments": text[5:]}},
        ):
            deltas.append({"tool_calls": [{"index": index} | part]})
    return Reply(deltas, finish_reason="tool_calls")


def says(*tokens, pause_after=None):
    return Reply([{"content": token} for token in tokens], pause_after=pause_after)


@dataclass
class Reply:
    deltas: list
    finish_reason: str = "stop"
    # After this many deltas, the model waits for `go_on`.
    pause_after: int | None = None
    go_on: asyncio.Event = field(default_factory=asyncio.Event)
    # Set once the model has said it all, or its caller has hung up.
    over: asyncio.Event = field(default_factory=asyncio.Event)
    is_complete: bool = False


class Model:
    def __init__(self):
        self.reset()

    def reset(self):
        self.prompts, self.refused, self._replies = [], [], deque()

    def will(self, *replies):
        """Add replies to the script. A string is an answer of one token."""
        self._replies += [says(each) if isinstance(each, str) else each for each in replies]

    @property
    def is_done(self):
        return not self._replies

    async def handle(self, request):
        body = await request.json()
        prompt = Prompt(body["messages"])
        print(f"model {body['model']}: {prompt}")
        if reason := refusal(body):
            return self._refuse(reason)
        if body["model"] == "summariser":
            reply = says(prompt.summary())
        elif self._replies:
            self.prompts.append(prompt)
            reply = self._replies.popleft()
        else:
            return self._refuse(f"The test expected no further request, but got {prompt}")
        try:
            return await (_stream(request, reply) if body.get("stream") else _whole(reply))
        finally:
            reply.over.set()

    def _refuse(self, reason):
        self.refused.append(reason)
        error = {"message": reason, "type": "invalid_request_error"}
        return web.json_response({"error": error}, status=400)


def _completion(kind):
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": 0, "model": "mock"}


async def _whole(reply):
    message = {"role": "assistant", "content": "".join(each["content"] for each in reply.deltas)}
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
    return web.json_response(_completion("chat.completion") | {"choices": [choice]})


async def _stream(request, reply):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    completion = _completion("chat.completion.chunk")

    async def send(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        await response.write(f"data: {json.dumps(completion | {'choices': [choice]})}\n\n".encode())

    await send({"role": "assistant", "content": ""})
    for number, delta in enumerate(reply.deltas):
        if number == reply.pause_after:
            await reply.go_on.wait()
        await send(delta)
    await send({}, reply.finish_reason)
    reply.is_complete = True
    await response.write_eof(b"data: [DONE]\n\n")
    return response
