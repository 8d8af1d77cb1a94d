"""A stretch of a branch's transcript, in whole turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from threadkeep.agui import transcript
from threadkeep.agui.events import Json, Message, pick
from threadkeep.agui.transcript import Piece
from threadkeep.errors import unknown_message
from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import Summary
from threadkeep.threads.reading import Reading
from threadkeep.threads.turns import newest_turns


@dataclass
class Page:
    numbers: list[int]
    pieces: list[Piece]
    # Later runs that changed these ones' messages.
    later: list[Piece] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    # If set, the page stops short at this damage.
    damage: str | None = None


async def load_page(
    reading: Reading, tip: int, limit: int, live: Piece | None = None, *, is_older: bool = False
) -> Page:
    """The newest turns up to `tip`. If it `is_older`, the branch goes on after them."""
    branch = reading.thread.tree.branch(tip)
    if limit:
        numbers = await newest_turns(reading, reversed(branch), limit, _count, live=live)
    else:
        numbers = list(branch)
    page = Page(numbers, await reading.pieces(numbers))
    if is_older:
        ended = reading.thread.tree.branch(reading.thread.tip)
        page.later = await reading.pieces((await reading.index()).changers(numbers, ended))
    if reading.damage and not reading.best_effort:
        for at, number in enumerate(numbers):
            if number in reading.damage:
                return Page(numbers[: at + 1], page.pieces[: at + 1], damage=reading.damage[number])
    return page


async def run_before(reading: Reading, message_id: str, live: Piece | None, is_live: bool) -> int:
    """The last run before the turn that holds a message."""
    thread = reading.thread
    if is_live:
        if live and live.opens_turn:
            return thread.tip
        start = thread.tip
    else:
        runs = (await reading.index()).messages.get(message_id, ())
        start = next((run for run in runs if run in reading.branch and run != thread.live), 0)
        if not start:
            raise unknown_message(message_id)
    async for number, piece in reading.walk(reversed(thread.tree.branch(start))):
        if piece.opens_turn:
            return thread.tree.parent(number)
    return 0


def with_lifecycle(key: ThreadKey, body: bytes, piece: Piece, summary: Summary) -> bytes:
    """A run's messages, with its start after its input and its ending last."""
    if summary.imported:
        return body
    run_id = summary.standing.run_id
    ids = {"threadId": key.thread_id, "runId": run_id}
    messages = transcript.messages_in([body])
    inputs = {message["id"] for message in transcript.inputs_of(piece, messages)}
    after = max((at for at, each in enumerate(messages, 1) if each["id"] in inputs), default=0)
    messages.insert(after, _marker(run_id, "RUN_STARTED", ids))
    if ending := summary.ending:
        if ending["type"] == "RUN_ERROR":
            content = {"runId": run_id} | pick(ending, "message", "code")
        else:
            content = ids | pick(ending, "result")
        messages.append(_marker(run_id, ending["type"], content))
    return transcript.body_of(messages)


def metadata_of(key: ThreadKey, summaries: Sequence[Summary]) -> Json:
    def stamped(stamps: dict[str, tuple[int, str | None]]) -> Json:
        return {k: {"author": by or key.app, "timestamp": time} for k, (time, by) in stamps.items()}

    found: Json = {"runs": {}, "messages": {}, "toolCalls": {}}
    for summary in summaries:
        if not summary.imported:
            run = {"author": key.user_id, "forwardedProps": summary.forwarded_props}
            run = {name: value for name, value in run.items() if value is not None}
            found["runs"][summary.standing.run_id] = run | {"timestamp": summary.started_at}
        found["messages"] |= stamped(summary.messages)
        found["toolCalls"] |= stamped(summary.calls)
    return found


def _marker(run_id: str, kind: str, content: Json) -> Message:
    return {"id": f"{run_id}:{kind}", "role": "activity", "activityType": kind, "content": content}


def _count(piece: Piece) -> int:
    return piece.count
