"""The tool results that a caller may add, besides those that a run waits for."""

from collections.abc import Container, Iterable, Mapping, Sequence

from threadkeep import limits
from threadkeep.agui import codec, transcript
from threadkeep.agui.events import Message, calls_of, omit
from threadkeep.agui.fold import Fold
from threadkeep.runs.request import RunRequest
from threadkeep.threads.reading import Reading


def callers_calls(
    request: RunRequest, unseen: Mapping[int, Message], known_calls: Sequence[Container[str]]
) -> dict[int, Message]:
    """New calls of the request's own tools, with the results that follow them, by their places."""
    offered = {tool["name"] for tool in request.rest.get("tools", [])}
    taken: set[str] = set()
    found: dict[int, Message] = {}
    for at, message in unseen.items():
        calls = calls_of(message)
        ids = {call["id"] for call in calls}
        results = {n: unseen.get(n, {}) for n in range(at + 1, at + 1 + len(calls))}
        if (
            calls
            and all(call["function"]["name"] in offered for call in calls)
            and len(ids) == len(calls)
            and ids == {r["toolCallId"] for r in results.values() if r.get("role") == "tool"}
            and not any(name in known for name in ids for known in (taken, *known_calls))
        ):
            if len(codec.encode([message, *results.values()])) > limits.MESSAGE_BYTES:
                raise limits.exceeded(f"messages[{at}], with its results,", limits.MESSAGE_BYTES)
            taken |= ids
            # Only the agent speaks as the assistant.
            found[at] = omit(message, "content") if message.get("content") else message
            found |= results
    return found


async def late_results(
    reading: Reading, unseen: Iterable[Message], live: Fold | None
) -> list[Message]:
    """Those for frontend calls on the current branch that were passed over, and still have none."""
    thread, index = reading.thread, await reading.index()
    sought = {
        message["toolCallId"]: message
        for message in unseen
        if message["role"] == "tool" and message["toolCallId"] in index.calls
    }
    if not sought:
        return []
    _drop_answered(sought, live.by_id.values() if live else ())
    late: list[Message] = []
    async for number, piece in reading.walk(reversed(thread.tree.branch(thread.tip))):
        messages = transcript.messages_in([piece.body])
        _drop_answered(sought, [*messages, *(result for _, result in piece.late)])
        if made := [c["id"] for m in messages for c in calls_of(m) if c["id"] in sought]:
            [summary] = await reading.summaries([number])
            results = [sought.pop(name) for name in made]
            late[:0] = [r for r in results if r["toolCallId"] in summary.standing.frontend_calls]
        if not sought:
            break
    return late


def _drop_answered(sought: dict[str, Message], messages: Iterable[Message]) -> None:
    for message in messages:
        if message["role"] == "tool":
            sought.pop(message["toolCallId"], None)
