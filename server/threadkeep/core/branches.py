"""Moving a thread's head. Nothing is deleted, and the messages and state follow it."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from threadkeep.agui import transcript
from threadkeep.agui.transcript import Piece
from threadkeep.core.page import unknown_message
from threadkeep.core.reading import Reading
from threadkeep.core.runs import Busy, Runs
from threadkeep.core.threads import Threads, not_found, receipt
from threadkeep.errors import Error, Reason, invalid
from threadkeep.store import formats
from threadkeep.store.records import Change, Standing, Thread, ThreadKey

_UNDO_DEPTH = 50

# Where the head goes, and the heads that cancelling rollbacks returns to from there.
_Move = tuple[int, Sequence[int]]


class Branches:
    def __init__(self, threads: Threads, runs: Runs) -> None:
        self._threads, self._runs = threads, runs

    async def rollback(self, key: ThreadKey, message_id: str, request_id: str = "") -> Thread:
        async def choose(reading: Reading) -> _Move:
            thread = reading.thread
            number = await self._run_opened_by(reading, message_id)
            return thread.tree.parent(number), [*thread.undo[1 - _UNDO_DEPTH :], thread.head]

        return await self._move(key, choose, receipt("rollback", request_id))

    async def cancel_rollback(self, key: ThreadKey, request_id: str = "") -> Thread:
        async def choose(reading: Reading) -> _Move:
            if not (undo := reading.thread.undo):
                raise Error(Reason.NO_ROLLBACK, "The thread has no rollback to cancel.")
            return undo[-1], undo[:-1]

        return await self._move(key, choose, receipt("cancel rollback", request_id))

    async def switch(
        self, key: ThreadKey, *, run_id: str = "", message_id: str = "", request_id: str = ""
    ) -> Thread:
        """Go to the end of the newest branch through a run or a message."""

        async def choose(reading: Reading) -> _Move:
            tree = reading.thread.tree
            if run_id:
                if not (number := await reading.find_run(run_id)):
                    raise unknown_run(run_id)
            elif not (number := max(await self._runs_with(reading, message_id), default=0)):
                raise Error(Reason.MESSAGE_NOT_FOUND, f"The thread has no message {message_id!r}.")
            return tree.newest_below(number), []

        return await self._move(key, choose, receipt("switch", request_id))

    async def _move(
        self, key: ThreadKey, choose: Callable[[Reading], Awaitable[_Move]], receipt: str
    ) -> Thread:
        async def decide(reading: Reading) -> Change | None:
            thread = reading.thread
            if not thread.exists:
                raise not_found(key)
            head, undo = await choose(reading)
            if head == thread.head and (thread.live or list(undo) == list(thread.undo)):
                return None
            if thread.live:
                raise Busy
            moved = replace(
                thread,
                head=head,
                standing=await _standing_at(reading, head),
                trail=await reading.trail(head),
                queue=replace(thread.queue, due_at=None, urgent=None),
                undo=undo,
                moves=thread.moves + 1,
            )
            return Change(key, moved, state=formats.dump(await reading.state(head)))

        return await self._runs.stopping_first(
            key, lambda: self._threads.change(key, decide, receipt)
        )

    async def _runs_with(self, reading: Reading, message_id: str) -> list[int]:
        live = await self._runs.peek(reading)
        runs = [
            n
            for n in (await reading.index()).messages.get(message_id, ())
            if n in reading.thread.tree
        ]
        return [*runs, live.number] if live and message_id in live.fold.by_id else runs

    async def _run_opened_by(self, reading: Reading, message_id: str) -> int:
        runs = await self._runs_with(reading, message_id)
        number = next((run for run in runs if run in reading.branch), None)
        if number is None:
            raise unknown_message(message_id)
        live = await self._runs.peek(reading) if number == reading.thread.live else None
        piece = Piece.of(live.fold) if live else (await reading.pieces([number]))[0]
        if not piece.opens_turn or transcript.messages_in([piece.body])[0]["id"] != message_id:
            raise invalid("message_id", "a rollback goes to a message that the user sent")
        return number


def unknown_run(run_id: str) -> Error:
    return Error(Reason.RUN_NOT_FOUND, f"The thread has no run {run_id!r}.")


async def _standing_at(reading: Reading, head: int) -> Standing | None:
    if not head:
        return None
    [summary] = await reading.summaries([head])
    standing = summary.standing
    if not reading.thread.tree.children(head):
        return standing
    # What it waited for has been answered or abandoned since, and that happens only once.
    status = "succeeded" if standing.status == "waiting" else standing.status
    return replace(
        standing, status=status, open_calls=(), frontend_calls=(), outcome=None, questions=()
    )
