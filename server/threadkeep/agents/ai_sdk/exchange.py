"""One run's request to a route, and the events for the chunks that it answers with."""

from collections.abc import Callable
from itertools import takewhile

from threadkeep.agents.ai_sdk import history
from threadkeep.agents.ai_sdk.outline import Outline
from threadkeep.agents.ai_sdk.stored import KEY, PASSING, Chunk
from threadkeep.agents.ai_sdk.texts import Texts
from threadkeep.agents.ai_sdk.tools import Tools
from threadkeep.agui import codec
from threadkeep.agui.events import Event, Json, Message, Violation, omit, pick, run_finished
from threadkeep.errors import Error, Reason

# The fields that each kind of part takes from its chunk.
_WHOLE_PARTS = {
    "file": ("mediaType", "url", "filename", "providerMetadata"),
    "reasoning-file": ("mediaType", "url", "providerMetadata"),
    "source-url": ("sourceId", "url", "title", "providerMetadata"),
    "source-document": ("sourceId", "mediaType", "title", "filename", "providerMetadata"),
    "custom": ("kind", "providerMetadata"),
    "steering-message": ("id", "parts"),
}


class Exchange:
    """The input's messages must be as the thread has them, outlines included."""

    def __init__(self, run_input: Json) -> None:
        props = run_input["forwardedProps"]
        self._props = props if isinstance(props, dict) else {}
        given = self._props.get(KEY)
        # What `ThreadkeepTransport` says of the request. Other clients say nothing.
        self._request = given if isinstance(given, dict) else None
        self._ids = run_input["threadId"], run_input["runId"]
        self._messages: list[Message] = run_input["messages"]
        self._is_over, self._was_aborted = False, False

        self._unsent, earlier = self._take_answers(run_input.get("resume", []))
        self._outline = outline = Outline(run_input["runId"], earlier)
        self._tools = tools = Tools(outline)
        self._texts = text, reasoning = Texts(outline, "text"), Texts(outline, "reasoning")
        self._handlers: dict[str, Callable[[Chunk], list[Event]]] = {
            "text-start": text.start,
            "text-delta": text.delta,
            "text-end": text.end,
            "reasoning-start": reasoning.start,
            "reasoning-delta": reasoning.delta,
            "reasoning-end": reasoning.end,
            "tool-input-start": tools.start,
            "tool-input-delta": tools.delta,
            "tool-input-available": tools.input,
            "tool-input-error": tools.input_error,
            "tool-approval-request": tools.request,
            "tool-approval-response": tools.response,
            "tool-output-available": tools.output,
            "tool-output-error": tools.output_error,
            "tool-output-denied": tools.denial,
            "finish-step": tools.finish_step,
            "start-step": self._start_step,
            "reset-step": self._reset_step,
            "start": self._describe,
            "message-metadata": self._describe,
            "finish": self._finish,
            "abort": self._abort,
            "error": self._fail,
            **dict.fromkeys(_WHOLE_PARTS, self._add_part),
        }

    @property
    def body(self) -> Json:
        messages = history.ui_messages(self._messages)
        request = {"trigger": "submit-message"}
        if self._request is not None:
            request |= pick(self._request, "trigger", "messageId", "userId", "appName")
        elif (messages := history.mended(messages)) and messages[-1]["role"] == "assistant":
            request["messageId"] = messages[-1]["id"]
        chat_id = self._props.get("threadkeep", {}).get("threadId") or self._ids[0]
        return (
            omit(self._props, KEY, "threadkeep") | {"id": chat_id, "messages": messages} | request
        )

    def take(self, data: bytes) -> list[Event]:
        if self._is_over:
            return []
        if data == b"[DONE]":
            return self.end()
        kind = "chunk"
        try:
            chunk = codec.parse(data)
            if not isinstance(chunk, dict) or not isinstance(chunk.get("type"), str):
                raise Violation("expected an object with a type")
            kind = f"{chunk['type'][:100]!r} chunk"
            events = self._handlers.get(chunk["type"], self._other)(chunk)
        except KeyError as missing:
            raise _violation(kind, f"it lacks {missing}") from None
        except (Violation, TypeError) as fault:
            raise _violation(kind, str(fault)) from None
        if self._unsent:
            events, self._unsent = self._unsent + events, []
        return events

    def end(self) -> list[Event]:
        """The SDK's own client takes a stream without `finish` for a whole answer too."""
        if self._is_over:
            return []
        self._is_over = True
        outcome = {"type": "cancelled"} if self._was_aborted else self._tools.outcome()
        return [*self._unsent, *self._closers(), run_finished(*self._ids, outcome)]

    def _take_answers(self, resume: list[Json]) -> tuple[list[Event], Message | None]:
        """Put them in the last answer. Gives the events for that, and the outline to go on with."""
        messages = self._messages
        at = max((n for n, m in enumerate(messages) if history.is_outline(m)), default=None)
        if at is None:
            return [], None
        answers: dict[str, Json] = {}
        # An approval that is sent again after the route failed has no interrupt left to answer.
        repeated = (self._request or {}).get("approvals")
        for each in repeated if isinstance(repeated, list) else ():
            if isinstance(each, dict) and isinstance(each.get("id"), str):
                answers[each["id"]] = pick(each, "approved", "reason")
        for entry in resume:
            is_resolved = entry["status"] == "resolved"
            answers[entry["interruptId"]] = entry.get("payload") if is_resolved else None
        outline = Outline(self._ids[1], messages[at])
        Tools(outline).take_answers(answers)
        answered = messages[at] | {"content": messages[at]["content"] | {"parts": outline.parts}}
        self._messages = [*messages[:at], answered, *messages[at + 1 :]]
        turn = takewhile(lambda message: message["role"] != "user", reversed(self._messages))
        return outline.written(), answered if any(m is answered for m in turn) else None

    def _describe(self, chunk: Chunk) -> list[Event]:
        name, metadata = chunk.get("messageId"), chunk.get("messageMetadata")
        if name is not None:
            self._outline.name(name)
        if metadata is not None:
            self._outline.merge_metadata(metadata)
        return [] if name is None and metadata is None else self._outline.written()

    def _finish(self, chunk: Chunk) -> list[Event]:
        return [*self._describe(chunk), _passing(omit(chunk, "messageMetadata"))]

    def _abort(self, chunk: Chunk) -> list[Event]:
        self._was_aborted = True
        return [_passing(chunk)]

    def _fail(self, chunk: Chunk) -> list[Event]:
        self._is_over = True
        return [{"type": "RUN_ERROR", "message": chunk["errorText"]}]

    def _start_step(self, _: Chunk) -> list[Event]:
        self._outline.add({"type": "step-start"})
        return []  # A client shows the marker only with the next change.

    def _reset_step(self, _: Chunk) -> list[Event]:
        self._outline.drop_step()
        return self._closers() + self._outline.written()

    def _add_part(self, chunk: Chunk) -> list[Event]:
        self._outline.add(pick(chunk, "type", *_WHOLE_PARTS[chunk["type"]]))
        return self._outline.written()

    def _other(self, chunk: Chunk) -> list[Event]:
        kind, outline = chunk["type"], self._outline
        if kind.isupper():
            raise Violation("it looks like AG-UI, whose address takes no `ai-sdk:` in --agent")
        if not kind.startswith("data-") or chunk.get("transient"):
            return [_passing(chunk)]
        name = chunk.get("id")
        at = outline.last(lambda part: part["type"] == kind and part.get("id") == name)
        if name is None or at is None:
            outline.add(pick(chunk, "type", "id", "data", "transient"))
        else:
            outline.put(at, omit(outline.parts[at], "data") | pick(chunk, "data"))
        return outline.written()

    def _closers(self) -> list[Event]:
        return [event for each in (*self._texts, self._tools) for event in each.closers()]


def _passing(chunk: Chunk) -> Event:
    return {"type": "CUSTOM", "name": PASSING, "value": chunk}


def _violation(what: str, why: str) -> Error:
    return Error(Reason.AGENT_VIOLATION, f"The AI SDK route sent a bad {what}: {why}.")
