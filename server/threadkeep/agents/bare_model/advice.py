"""Says what to do about a model's error. Its own words may quote a prompt or a key, so none do."""

import re

from threadkeep.agents.retries import NotBegun
from threadkeep.errors import Error, Reason

# Servers agree on no codes. These are the words of OpenAI, Ollama, vLLM and llama.cpp.
_FULL = re.compile(r"context[ _](length|size|window)|prompt is too long|maximum model length")
_NO_MODEL = re.compile(r"model_not_found|model.{0,200}(not found|does not exist)|invalid model")
_NO_KEY = re.compile(r"api[ _]key")
_NO_IMAGES = re.compile(r"image|multimodal")
_NO_TOOLS = re.compile(r"support tools|tool.choice|tools param")

DEBUG = "With --log-level debug, the server logs what it said."


def for_refusal(model: str, status: int, body: str) -> Error | None:
    """None leaves a busy model to be tried again, as a busy agent is."""
    if status == 429 and "insufficient_quota" not in body:
        return None
    if status in (502, 503):  # Unlike an agent, a model has done nothing that a retry repeats.
        message = f"The model is not ready: it answered HTTP {status}. Try again."
        return NotBegun(Reason.AGENT_HTTP_ERROR, message, message)
    other = f"The model's server answered HTTP {status}. {DEBUG}"
    return Error(Reason.AGENT_HTTP_ERROR, for_error(model, body, status) or other)


def for_error(model: str, body: str, status: int = 0) -> str | None:
    said = body.lower()
    if _FULL.search(said):
        return (
            "The conversation is too long for the model. Start a new thread, or start the server "
            "with a lower --context-kib, so that it leaves out old turns."
        )
    if _NO_MODEL.search(said):
        return (
            f"The model's server has no model {model!r} for this key. "
            "Start the server with a --model that it lists at /models."
        )
    if status in (401, 403) or _NO_KEY.search(said):
        return "The model's server refused the key. Check OPENAI_API_KEY, and restart the server."
    if "insufficient_quota" in said:
        return "The account of OPENAI_API_KEY has no credit left. Check its billing."
    if status in (404, 405):
        return "There is no model at that URL. Check OPENAI_BASE_URL, which usually ends in /v1."
    if _NO_IMAGES.search(said):
        return (
            "The model cannot take an image of this conversation. "
            "Edit that message or roll it back, or choose a --model that reads images."
        )
    if _NO_TOOLS.search(said):
        return (
            "The model takes no tools, and the request offered some. "
            "Turn tool calls on in the model's server, or choose another --model."
        )
    return None
