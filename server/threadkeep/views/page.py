"""A stretch of a branch's transcript, in whole turns."""

from typing import NamedTuple

from threadkeep.agui import transcript
from threadkeep.agui.events import Json, Message, pick
from threadkeep.agui.transcript import Piece
from threadkeep.errors import unknown_message
from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import Summary
from threadkeep.threads.reading import Reading
from threadkeep.threads.turns import newest_turns


class Page(NamedTuple):
    numbers: list[int]
    # The last run whose changes to their messages count.
    newest: int


async def find_page(
    reading: Reading, tip: int, limit: int, live: Piece | None = None, *, is_older: bool = False
) -> Page:
    """The newest turns up to `tip`. If it `is_older`, the branch goes on after them."""
    branch = reading.thread.tree.branch(tip)
    if limit:
        numbers = await newest_turns(reading, reversed(branch), limit, _count, live=live)
    else:
        numbers = list(branch)
    return Page(numbers, reading.thread.tip if is_older else tip)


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


class Metadata:
    """The author and time of each run, message and tool call."""

    def __init__(self, key: ThreadKey) -> None:
        self.found: Json = {"runs": {}, "messages": {}, "toolCalls": {}}
        self._key = key

    def add(self, summary: Summary) -> None:
        key, found = self._key, self.found
        if not summary.imported:
            run = {"author": key.user_id, "forwardedProps": summary.forwarded_props}
            run = {name: value for name, value in run.items() if value is not None}
            found["runs"][summary.standing.run_id] = run | {"timestamp": summary.started_at}
        for kind, stamps in (("messages", summary.messages), ("toolCalls", summary.calls)):
            for name, (time, author) in stamps.items():
                found[kind][name] = {"author": author or key.app, "timestamp": time}


def _marker(run_id: str, kind: str, content: Json) -> Message:
    return {"id": f"{run_id}:{kind}", "role": "activity", "activityType": kind, "content": content}


def _count(piece: Piece) -> int:
    return piece.count
