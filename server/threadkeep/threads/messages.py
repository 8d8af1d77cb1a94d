"""Finds one message of a thread by its id."""

from threadkeep.agui import transcript
from threadkeep.agui.events import Message
from threadkeep.agui.transcript import Piece
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error, Reason
from threadkeep.model.run import Run
from threadkeep.threads.reading import Reading


async def find_message(
    reading: Reading, live: Run | None, message_id: str, policy: Policy
) -> tuple[int, Message]:
    """With its run's number. The current branch's comes before another's, and then the newest."""
    thread = reading.thread
    runs = [n for n in (await reading.index()).messages.get(message_id, ()) if n in thread.tree]
    runs += [live.number] if live and message_id in live.fold.by_id else []
    for number in sorted(
        runs, key=lambda run: (run not in reading.branch, run == thread.live, -run)
    ):
        now = [Piece.of(live.fold)] if live and number in reading.branch else []
        if number == thread.live:
            [piece], later = now, []
        else:
            [piece] = await reading.pieces([number])
            is_current = number in reading.branch
            later = [*await reading.changes_to([number], thread.tip), *now] if is_current else []
        messages = transcript.messages_in(transcript.join([piece], later))
        for message in policy.messages([*messages, *(result for _, result in piece.late)]):
            if message["id"] == message_id:
                return number, message
    raise Error(Reason.MESSAGE_NOT_FOUND, f"The thread has no message {message_id!r}.")
