"""The chunks of tool parts, and what a run that ends on such parts waits for."""

from threadkeep.agents.ai_sdk.outline import Outline
from threadkeep.agents.ai_sdk.stored import (
    REF,
    SETTLED,
    Chunk,
    Part,
    decode_output,
    encode_output,
    is_tool,
    result_id,
)
from threadkeep.agui import codec
from threadkeep.agui.events import CALL, Event, Json, Violation, omit, pick

# What a part loses when it goes on to another state.
_OF_ONE_STATE = ("output", "errorText", "inputEncoding", "preliminary")
_VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_APPROVAL_KEYS = {
    "approvalId": "id",
    "approvalDescriptor": "descriptor",
    "inputSchemaInput": "inputSchemaInput",
    "reason": "requestReason",
    "signature": "signature",
}


class Tools:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        # The deltas of each call whose arguments are open.
        self._open: dict[str, list[str]] = {}
        self._own_refs: set[str] = set()

    def start(self, chunk: Chunk) -> list[Event]:
        at, events = self._place(chunk)
        self._move(at, chunk, "input-streaming", pick(chunk, "inputEncoding", "title"))
        return self._outline.written() + events

    def delta(self, chunk: Chunk) -> list[Event]:
        name, text = chunk["toolCallId"], chunk["inputTextDelta"]
        if name not in self._open:
            raise Violation(f"the input of the tool call {name!r} is not open")
        self._open[name].append(text)
        return [{"type": CALL.delta, "toolCallId": name, "delta": text}]

    def input(self, chunk: Chunk) -> list[Event]:
        at, events = self._place(chunk)
        self._move(at, chunk, "input-available", pick(chunk, "input", "title"))
        return self._outline.written() + events + self._close(at)

    def input_error(self, chunk: Chunk) -> list[Event]:
        at, events = self._place(chunk)
        self._move(at, chunk, "output-error", pick(chunk, "input", "errorText"))
        return self._outline.written() + events + self._result(at, chunk["errorText"])

    def output(self, chunk: Chunk) -> list[Event]:
        at = self._find(chunk)
        if chunk.get("preliminary"):
            self._move(at, chunk, "output-available", pick(chunk, "output", "preliminary"))
            return self._close(at) + self._outline.written()
        self._move(at, chunk, "output-available", pick(chunk, "preliminary"))
        return self._result(at, encode_output(chunk["output"]) if "output" in chunk else "")

    def output_error(self, chunk: Chunk) -> list[Event]:
        at = self._find(chunk)
        self._move(at, chunk, "output-error", pick(chunk, "errorText"))
        return self._result(at, chunk["errorText"])

    def denial(self, chunk: Chunk) -> list[Event]:
        at = self._find(chunk)
        self._outline.put(at, self._outline.parts[at] | {"state": "output-denied"})
        return self._result(at, "The call was declined.")

    def request(self, chunk: Chunk) -> list[Event]:
        at = self._find(chunk)
        approval = {ours: chunk[key] for key, ours in _APPROVAL_KEYS.items() if key in chunk}
        approval |= {"id": chunk["approvalId"]}
        approval |= {"isAutomatic": True} if chunk.get("isAutomatic") else {}
        asked = {"state": "approval-requested", "approval": approval}
        self._outline.put(at, self._outline.parts[at] | asked)
        return self._close(at) + self._outline.written()

    def response(self, chunk: Chunk) -> list[Event]:
        name = chunk["approvalId"]
        at = self._outline.last(lambda part: _approval_id(part) == name)
        if at is None:
            raise Violation(f"no tool call has asked for the approval {name!r}")
        part = _answered(self._outline.parts[at], chunk) | pick(chunk, "providerExecuted")
        if "providerMetadata" in chunk:
            part["callProviderMetadata"] = chunk["providerMetadata"]
        self._outline.put(at, part)
        return self._outline.written()

    def finish_step(self, chunk: Chunk) -> list[Event]:
        """Notes on a step's marker which results came late, as the SDK's client does."""
        outline = self._outline
        notes = [
            (outline.step_start(self._find(result)), "runningToolResults", result)
            for result in chunk.get("runningToolResults", ())
        ]
        late = chunk.get("lateToolCallIds", ())
        notes += [(outline.step_start(), "lateToolCallIds", name) for name in late]
        for start, key, value in notes:
            if start:
                marker = outline.parts[start - 1]
                outline.put(start - 1, marker | {key: [*marker.get(key, ()), value]})
        return outline.written() if notes else []

    def take_answers(self, answers: dict[str, Json]) -> None:
        """`answers` has a payload for each interrupt's id."""
        for at, part in enumerate(self._outline.parts):
            state, name = part.get("state"), _approval_id(part) or part.get("toolCallId", "")
            if not is_tool(part) or name not in answers:
                continue
            answer = answers[name] if isinstance(answers[name], dict) else {}
            if state == "approval-requested":
                self._outline.put(at, _answered(part, answer))
            elif state == "input-available" and "errorText" in answer:
                error = {"state": "output-error", "errorText": str(answer["errorText"])}
                self._outline.put(at, part | error)
            elif state == "input-available" and "output" in answer:
                self._outline.put(at, part | {"state": "output-available"} | pick(answer, "output"))

    def outcome(self) -> Json:
        parts = [part for part in self._outline.parts if is_tool(part)]
        asking = [part for part in parts if part["state"] == "approval-requested"]
        pending = [
            part["toolCallId"]
            for part in parts
            if part["state"] == "input-available"
            and part.get(REF) in self._own_refs
            and not part.get("providerExecuted")
        ]
        if not asking:
            return {"type": "success", "pendingToolCallIds": pending} if pending else None
        # An outcome cannot have both kinds, so the client's calls become interrupts too.
        outputs = [{"id": name, "reason": "tool_output", "toolCallId": name} for name in pending]
        return {"type": "interrupt", "interrupts": [*map(_interrupt, asking), *outputs]}

    def closers(self) -> list[Event]:
        names, self._open = self._open, {}
        return [{"type": CALL.closer, "toolCallId": name} for name in names]

    def _find(self, chunk: Chunk) -> int:
        name = chunk["toolCallId"]
        at = self._outline.last(lambda part: is_tool(part) and part["toolCallId"] == name)
        if at is None:
            raise Violation(f"there is no tool call {name!r}")
        return at

    def _place(self, chunk: Chunk) -> tuple[int, list[Event]]:
        """The call's part in the current step, which is made if there is none."""
        outline, name, tool = self._outline, chunk["toolCallId"], chunk["toolName"]
        at = outline.last(lambda p: is_tool(p) and p["toolCallId"] == name, outline.step_start())
        if at is not None:
            return at, []
        ref = outline.new_ref()
        kind = {"type": f"tool-{tool}"}
        if chunk.get("dynamic"):
            kind = {"type": "dynamic-tool", "toolName": tool}
        self._own_refs.add(ref)
        events = [{"type": CALL.closer, "toolCallId": name}] if name in self._open else []
        self._open[name] = []
        ids = {"toolCallId": name, "toolCallName": tool, "parentMessageId": ref}
        at = outline.add(kind | {"toolCallId": name, "state": "input-streaming", REF: ref})
        return at, [*events, {"type": CALL.opener, **ids}]

    def _move(self, at: int, chunk: Chunk, state: str, fields: Json) -> None:
        part = omit(self._outline.parts[at], *_OF_ONE_STATE) | {"state": state} | fields
        part |= pick(chunk, "providerExecuted", "toolMetadata")
        if "providerMetadata" in chunk:
            key = "resultProviderMetadata" if state in SETTLED else "callProviderMetadata"
            part[key] = chunk["providerMetadata"]
        if "input" not in part and (deltas := self._open.get(part["toolCallId"])):
            part["input"] = decode_output("".join(deltas))
        self._outline.put(at, part)

    def _close(self, at: int) -> list[Event]:
        part = self._outline.parts[at]
        ids = pick(part, "toolCallId")
        if (deltas := self._open.pop(part["toolCallId"], None)) is None:
            return []
        closer = {"type": CALL.closer, **ids}
        if any(deltas):
            return [closer]
        arguments = codec.encode(part.get("input", {})).decode()
        return [{"type": CALL.delta, **ids, "delta": arguments}, closer]

    def _result(self, at: int, content: str) -> list[Event]:
        part = self._outline.parts[at]
        if REF not in part:  # It was imported, and is only in the outline.
            if part["state"] == "output-available":
                self._outline.put(at, part | {"output": decode_output(content)})
            return self._outline.written()
        ids = {"messageId": result_id(part[REF]), "toolCallId": part["toolCallId"]}
        result = {"type": "TOOL_CALL_RESULT", **ids, "content": content}
        return [*self._close(at), result, *self._outline.written()]


def _approval_id(part: Part) -> str | None:
    return part["approval"]["id"] if is_tool(part) and "approval" in part else None


def _answered(part: Part, answer: Json) -> Part:
    verdict = {"approved": answer.get("approved") is True} | pick(answer, "reason")
    return part | {"state": "approval-responded", "approval": part["approval"] | verdict}


def _interrupt(part: Part) -> Json:
    tool = part.get("toolName") or part["type"].removeprefix("tool-")
    return {
        "id": part["approval"]["id"],
        "reason": "tool_call",
        "message": part["approval"].get("requestReason") or f"Run {tool}?",
        "toolCallId": part["toolCallId"],
        "responseSchema": _VERDICT,
    }
