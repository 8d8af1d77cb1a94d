"""A conversation of ChatGPT's `conversations.json`: the branch that was last shown."""

import base64
import json
import mimetypes
import re
from collections.abc import Iterator, Mapping

from threadkeep.agui.events import Json, Message
from threadkeep.console.importing.messages import Said, time_in
from threadkeep.console.importing.records import BadRecord
from threadkeep.console.importing.sources import Opener
from threadkeep.limits import ATTACHMENT_BYTES

# Stands for a link to a source, which only ChatGPT's own page can show.
_CITATION = re.compile(" ?\ue200(file)?cite\ue202[^\ue201]*\ue201")
# What ChatGPT was told of its user, and its own notes on how long it thought.
_UNSAID = ("user_editable_context", "model_editable_context", "reasoning_recap")


def said_in_chatgpt(conversation: dict[str, Json], files: Mapping[str, Opener]) -> list[Said]:
    try:
        return list(_said(conversation, files))
    except (KeyError, TypeError, AttributeError) as error:
        raise BadRecord(f"not a conversation as ChatGPT exports them ({error!r:.80})") from None


def has_other_branches(conversation: dict[str, Json]) -> bool:
    parents = [node.get("parent") for node in conversation["mapping"].values()]
    return len(set(parents)) < len(parents)


def _said(conversation: dict[str, Json], files: Mapping[str, Opener]) -> Iterator[Said]:
    time, open_call = time_in(conversation), ""
    for name, stored in _branch(conversation):
        role, content = stored["author"]["role"], stored.get("content") or {}
        is_hidden = (stored.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        parts = (
            [] if is_hidden or content.get("content_type") in _UNSAID else _parts(content, files)
        )
        if not parts:
            continue
        time = time_in(stored) or time
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        whole = parts if any(part["type"] != "text" for part in parts) else text
        if role == "tool":
            if not open_call:
                yield Said(
                    _call(open_call := f"{name}-call", stored["author"].get("name"), ""), time
                )
            message = {"id": name, "role": "tool", "toolCallId": open_call, "content": whole}
            open_call = ""
        elif role == "assistant" and stored.get("recipient") not in (None, "all"):
            message, open_call = _call(name, stored["recipient"], text), name
        elif content.get("content_type") == "thoughts":
            message = {"id": name, "role": "reasoning", "content": text}
        else:
            message, open_call = (
                {"id": name, "role": role, "content": whole if role == "user" else text},
                "",
            )
        yield Said(message, time)


def _branch(conversation: dict[str, Json]) -> list[tuple[str, Json]]:
    nodes = conversation["mapping"]
    name: Json = conversation.get("current_node")
    if name not in nodes:
        name = max(
            nodes, key=lambda each: time_in(nodes[each].get("message") or {}) or 0, default=None
        )
    branch: dict[str, Json] = {}
    while name in nodes and name not in branch:
        branch[name], name = nodes[name].get("message"), nodes[name].get("parent")
    return [(name, message) for name, message in reversed(branch.items()) if message]


def _parts(content: dict[str, Json], files: Mapping[str, Opener]) -> list[dict[str, Json]]:
    thoughts = [each.get("content") for each in content.get("thoughts") or ()]
    given = content.get("parts") or thoughts or [content.get("text") or content.get("result")]
    parts = []
    for part in filter(None, given):
        if isinstance(part, str) or "text" in part:
            text = _CITATION.sub("", part if isinstance(part, str) else part["text"])
            parts.append({"type": "text", "text": text})
        elif part.get("content_type") == "image_asset_pointer":
            parts.append(_image(part["asset_pointer"].rpartition("/")[2], files))
    return parts


def _image(name: str, files: Mapping[str, Opener]) -> dict[str, Json]:
    """Its file is beside the conversations, under a name that starts with its id."""
    for path, opener in files.items():
        if path.rpartition("/")[2].startswith(name):
            with opener() as file:
                data = file.read(ATTACHMENT_BYTES + 1)
            if len(data) <= ATTACHMENT_BYTES:
                kind, value = mimetypes.guess_file_type(path)[0], base64.b64encode(data).decode()
                source = {"type": "data", "value": value, "mimeType": kind or "image/png"}
                return {"type": "image", "source": source}
    return {"type": "text", "text": f"[An image that was not imported: {name}]"}


def _call(name: str, tool: str | None, text: str) -> Message:
    # Model providers refuse other characters in a tool's name.
    function = {
        "name": re.sub(r"[^\w-]", "_", tool or "tool"),
        "arguments": json.dumps({"input": text}),
    }
    calls = [{"id": name, "type": "function", "function": function}]
    return {"id": name, "role": "assistant", "toolCalls": calls}
