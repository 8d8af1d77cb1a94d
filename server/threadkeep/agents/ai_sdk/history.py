"""Makes the UI messages that a route is sent, from a thread's AG-UI messages."""

from collections.abc import Iterator
from itertools import groupby

from threadkeep.agents.ai_sdk.stored import (
    KEY,
    OUTLINE,
    REF,
    SETTLED,
    Part,
    UIMessage,
    decode_output,
    is_tool,
    result_id,
)
from threadkeep.agui.context import INTERRUPTED
from threadkeep.agui.events import (
    INSTRUCTION_ROLES,
    Json,
    Message,
    ToolCall,
    calls_of,
    omit,
    original,
    pick,
)

_SAID = frozenset({"user", *INSTRUCTION_ROLES})


def is_outline(message: Message) -> bool:
    return bool(message["role"] == "activity" and message["activityType"] == OUTLINE)


def ui_messages(messages: list[Message]) -> list[UIMessage]:
    """All that lies between two user messages is one answer."""
    reader = _Reader(messages)
    made: list[UIMessage] = []
    for is_said, group in groupby(messages, lambda message: message["role"] in _SAID):
        each = list(group)
        made += map(_said, each) if is_said else reader.answers(each)
    return made


def mended(messages: list[UIMessage]) -> list[UIMessage]:
    """With a result for each call that was passed over, or `streamText` would refuse them."""
    earlier = [m | {"parts": [*map(_with_result, m["parts"])]} for m in messages[:-1]]
    return [message for message in earlier + messages[-1:] if message["parts"]]


def _with_result(part: Part) -> Part:
    if not is_tool(part) or part["state"] in SETTLED:
        return part
    error = {"state": "output-error", "errorText": INTERRUPTED}
    return {"input": {}} | omit(part, "approval", "rawInput", "inputEncoding") | error


def _extras(holder: Json) -> dict[str, Json]:
    metadata = holder.get("metadata")
    extras = metadata.get(KEY) if isinstance(metadata, dict) else None
    return extras if isinstance(extras, dict) else {}


def _said(message: Message) -> UIMessage:
    content, extras = message["content"], _extras(message)
    given = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [*map(_said_part, given)]
    others = extras.get("parts")
    for other in others if isinstance(others, list) else ():
        match other:
            case [int(at), {"type": str(kind)} as part] if kind.startswith("data-"):
                parts.insert(min(max(at, 0), len(parts)), part)
    role = "user" if message["role"] == "user" else "system"
    return {"id": message["id"], "role": role, **pick(extras, "metadata"), "parts": parts}


def _said_part(part: Json) -> Part:
    if part["type"] == "text":
        return _extras(part) | pick(part, "type", "text")
    source, metadata = part["source"], part.get("metadata")
    kind = source.get("mimeType") or f"{part['type'].replace('document', 'application')}/*"
    url = f"data:{kind};base64,{source['value']}" if source["type"] == "data" else source["value"]
    named = pick(metadata, "filename") if isinstance(metadata, dict) else {}
    return {"mediaType": kind} | named | _extras(part) | {"type": "file", "url": url}


class _Reader:
    def __init__(self, messages: list[Message]) -> None:
        self._by_id = {original(message["id"]): message for message in messages}
        self._results = {m["toolCallId"]: m for m in messages if m["role"] == "tool"}

    def answers(self, group: list[Message]) -> Iterator[UIMessage]:
        """One, or none if the messages make no part."""
        answer: UIMessage = {"id": group[0]["id"], "role": "assistant"}
        parts: list[Part] = []
        outline = next(filter(is_outline, group), None)
        # The outline has all that follows it, but for the steps that were taken back.
        for message in group[: group.index(outline)] if outline else group:
            self._add_plain(message, parts)
        if outline:
            answer |= pick(outline["content"], "metadata", *([] if parts else ["id"]))
            parts += map(self._filled, outline["content"]["parts"])
        if parts or outline:
            yield answer | {"parts": parts}

    def _filled(self, part: Part) -> Part:
        if REF not in part:
            return part
        ref, part = part[REF], omit(part, REF)
        message = self._by_id.get(ref, {"role": ""})
        if not is_tool(part):
            return part | {"text": message.get("content", "")}
        call = next(iter(calls_of(message)), None)
        own, result = self._by_id.get(result_id(ref)), call and self._results.get(call["id"])
        if part["state"] == "input-streaming" and call and call["function"]["arguments"]:
            return part | {"rawInput": call["function"]["arguments"]}
        if part["state"] == "output-available" and "output" not in part and (own or result):
            return part | _outcome(own or result)
        # The outline does not know of a result that the client gave.
        is_given = result is not own and part["state"] not in SETTLED
        return part | _outcome(result) if result and is_given else part

    def _add_plain(self, message: Message, parts: list[Part]) -> None:
        """A message that no route wrote, such as an imported one."""
        role, new = message["role"], []
        if role in ("assistant", "reasoning") and message.get("content"):
            kind = "text" if role == "assistant" else role
            new.append({"type": kind, "text": message["content"], "state": "done"})
        new += map(self._plain_call, calls_of(message))
        if new and (not parts or is_tool(parts[-1])):
            parts.append({"type": "step-start"})
        parts += new

    def _plain_call(self, call: ToolCall) -> Part:
        function, result = call["function"], self._results.get(call["id"])
        part = {"type": f"tool-{function['name']}", "toolCallId": original(call["id"])}
        part |= {"state": "input-available", "input": decode_output(function["arguments"] or "{}")}
        return part | _outcome(result) if result else part


def _outcome(result: Json) -> Part:
    if "error" in result:
        return {"state": "output-error", "errorText": result["error"]}
    output = {"output": decode_output(result["content"])} if result["content"] else {}
    return {"state": "output-available"} | output
