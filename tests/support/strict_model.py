"""A Chat Completions server that refuses whatever OpenAI, or a strict chat template, refuses."""

import json
from itertools import pairwise

from aiohttp import web

from tests.frameworks.refusals import refusal
from tests.support.agent import ScriptedAgent
from tests.support.completions import chunk

KEY = "sk-the-right-key"
_FIELDS = {
    "system": {"role", "content"},
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "reasoning_content"},
    "tool": {"role", "content", "tool_call_id"},
}


def says(*tokens):
    return [*(chunk(content=token) for token in tokens), chunk("stop")]


def call(index, call_id, name, arguments=""):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])


def arguments(index, text):
    return chunk(tool_calls=[{"index": index, "function": {"arguments": text}}])


class StrictModel(ScriptedAgent):
    """Its script's events are chunks, and its inputs are the requests that it took."""

    def __init__(self):
        super().__init__()
        self.script = lambda body: says("re: ", str(body["messages"][-1]["content"]))

    @property
    def prompt(self):
        return [(each["role"], each["content"]) for each in self.inputs[-1]["messages"]]

    async def handle(self, request):
        if request.path != "/v1/chat/completions":
            return web.Response(status=404, text="404 page not found")
        if (given := request.headers.get("Authorization")) != f"Bearer {KEY}":
            return error(401, f"Incorrect API key provided: {given}", "invalid_api_key")
        if reason := _fault_in(await request.json()):
            return error(400, reason)
        return await super().handle(request)


def error(status, message, code=None):
    return web.json_response({"error": {"message": message, "code": code}}, status=status)


def _fault_in(body):
    roles = [message["role"] for message in body["messages"]]
    if body.keys() - {"model", "messages", "stream", "stream_options", "tools"}:
        return "An unknown parameter."
    if body.get("tools") == [] or body["stream"] is not True:
        return "Empty tools, or no stream."
    if any(each.keys() - _FIELDS.get(each["role"], set()) for each in body["messages"]):
        return f"An unknown role or field: {json.dumps(body['messages'])}"
    if "system" in roles[1:] or any(a == b != "tool" for a, b in pairwise(roles)):
        return "Roles must alternate, after one system message."
    return refusal(body)
