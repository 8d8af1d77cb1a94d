"""What came of a run, for a caller who did not watch it."""

from collections.abc import Sequence

import msgspec

from threadkeep.agui import transcript
from threadkeep.agui.events import Json, ToolCall, calls_of
from threadkeep.agui.transcript import Piece
from threadkeep.model.thread import Standing


class Answer(msgspec.Struct, frozen=True):
    text: str = ""
    is_truncated: bool = False
    # The last message with text.
    message_id: str = ""
    # What the run waits for.
    interrupts: Sequence[Json] = ()
    pending_calls: Sequence[ToolCall] = ()
    questions: Sequence[Json] = ()

    @classmethod
    def of(cls, piece: Piece, standing: Standing, most_bytes: int) -> Answer:
        output = transcript.messages_in([piece.body])[piece.inputs :]
        said = [
            message
            for message in output
            if message["role"] == "assistant"
            and message.get("content")
            and "subagentRunId" not in message
        ]
        whole = "\n\n".join(message["content"] for message in said)
        text = whole[:most_bytes].encode()[:most_bytes].decode(errors="ignore")
        calls = {call["id"]: call for message in output for call in calls_of(message)}
        return cls(
            text,
            len(text) < len(whole),
            said[-1]["id"] if said else "",
            (standing.outcome or {}).get("interrupts", ()),
            [calls.get(name, {"id": name}) for name in dict.fromkeys(standing.awaited_calls)],
            [question.get("value") for question in standing.questions],
        )
