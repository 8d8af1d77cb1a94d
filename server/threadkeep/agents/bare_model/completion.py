"""Tells a streamed chat completion as the events of a run."""

import logging
from collections.abc import Iterator
from uuid import uuid4

from threadkeep.agents.bare_model import advice, chunks, prompt
from threadkeep.agui.events import (
    CALL,
    REASONING,
    SPAN,
    TEXT,
    Event,
    Json,
    run_error,
    run_finished,
)
from threadkeep.errors import Reason

logger = logging.getLogger(__name__)

_CUT_SHORT = {
    "length": run_error(
        "MODEL_LENGTH",
        "The model reached the limit of its answer or its context. Ask it to go on, "
        "or start a new thread.",
    ),
    "content_filter": run_error("MODEL_CONTENT_FILTER", "The model's content filter ended it."),
}


class Completion:
    def __init__(self, model: str, system_prompt: str, run_input: Json) -> None:
        self._model, self._system_prompt, self._input = model, system_prompt, run_input
        self._finished = run_finished(run_input["threadId"], run_input["runId"])
        self._message_id = str(uuid4())
        self._has_text = False
        self._reasoning_id: str | None = None
        # The ids of all calls, and of the one that each index now stands for.
        self._calls: list[str] = []
        self._call_at: dict[int | None, str] = {}
        self._ending: Event | None = None
        self._usage: chunks.Usage | None = None

    @property
    def body(self) -> Json:
        run_input, self._input = self._input, None  # It may hold megabytes of images.
        return prompt.body_of(self._model, self._system_prompt, run_input)

    def take(self, data: bytes) -> Iterator[Event]:
        chunk = chunks.read(data)
        self._usage = chunk.usage or self._usage
        for choice in (chunk.choices or [])[:1]:
            if choice.delta:
                yield from self._take_delta(choice.delta)
            if choice.finish_reason:
                self._ending = self._ending or _CUT_SHORT.get(choice.finish_reason, self._finished)
        if chunk.error:
            said = str(chunk.error)
            logger.debug("the model failed in mid-answer: %.2000s", said)
            message = advice.for_error(self._model, said) or f"The model failed. {advice.DEBUG}"
            self._ending = run_error(Reason.AGENT_HTTP_ERROR.name, message)

    def end(self) -> Iterator[Event]:
        """The ending waits for the stream's, as the usage comes last."""
        if self._ending is self._finished:
            yield from self._end_reasoning()
            if self._has_text:
                yield {"type": TEXT.closer, "messageId": self._message_id}
            yield from ({"type": CALL.closer, "toolCallId": each} for each in self._calls)
        if self._ending:
            usage = self._usage and {"usage": [{"model": self._model, **self._usage.in_agui()}]}
            yield self._ending | (usage or {})

    def _take_delta(self, delta: chunks.Delta) -> Iterator[Event]:
        if thought := delta.reasoning_content or delta.reasoning:
            if not self._reasoning_id:
                field = next(each for each in prompt.REASONING_FIELDS if getattr(delta, each))
                self._reasoning_id = name = f"{field}-{uuid4()}"
                yield {"type": SPAN.opener, "messageId": name}
                yield {"type": REASONING.opener, "messageId": name, "role": "reasoning"}
            yield {"type": REASONING.delta, "messageId": self._reasoning_id, "delta": thought}
        if text := delta.content or delta.refusal:
            yield from self._end_reasoning()
            if not self._has_text:
                self._has_text = True
                yield {"type": TEXT.opener, "messageId": self._message_id, "role": "assistant"}
            yield {"type": TEXT.delta, "messageId": self._message_id, "delta": text}
        for call in delta.tool_calls or ():
            yield from self._end_reasoning()
            yield from self._take_call(call)

    def _take_call(self, call: chunks.CallDelta) -> Iterator[Event]:
        function, call_id = call.function or chunks.Function(), self._call_at.get(call.index)
        # Some servers give every call the same index, and some give none an id.
        if call_id is None or (function.name and call.id and call.id not in self._calls):
            call_id = call.id if call.id and call.id not in self._calls else f"call_{uuid4().hex}"
            self._call_at[call.index] = call_id
            self._calls.append(call_id)
            names = {"toolCallName": function.name, "parentMessageId": self._message_id}
            yield {"type": CALL.opener, "toolCallId": call_id, **names}
        if function.arguments:
            yield {"type": CALL.delta, "toolCallId": call_id, "delta": function.arguments}

    def _end_reasoning(self) -> Iterator[Event]:
        if name := self._reasoning_id:
            self._reasoning_id = None
            yield {"type": REASONING.closer, "messageId": name}
            yield {"type": SPAN.closer, "messageId": name}
