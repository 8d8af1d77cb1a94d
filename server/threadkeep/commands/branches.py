"""Moving a thread's head. Nothing is deleted, and the messages, state and files follow it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from threadkeep import clock
from threadkeep.agui import transcript
from threadkeep.agui.transcript import Piece
from threadkeep.errors import Error, Reason, invalid, unknown_message, unknown_run, unknown_thread
from threadkeep.files.ledger import FileChange
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey, digest, receipt
from threadkeep.model.thread import Thread
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.stop import Busy, Stopper
from threadkeep.store import formats
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.restores import Restores
from threadkeep.threads.threads import Threads

_UNDO_DEPTH = 50

# Where the head goes, and the heads that cancelling rollbacks returns to from there.
_Move = tuple[int, Sequence[int]]


@dataclass(frozen=True)
class How:
    request_id: str = ""
    preview: bool = False
    force: bool = False
    # That of the preview which the caller agreed to, if any.
    preview_token: str = ""


class Moved(NamedTuple):
    thread: Thread
    file_changes: list[FileChange]
    preview_token: str


class Branches:
    def __init__(
        self, threads: Threads, stopper: Stopper, feeds: Feeds, restores: Restores
    ) -> None:
        self._threads, self._stopper = threads, stopper
        self._feeds, self._restores = feeds, restores

    async def rollback(self, key: ThreadKey, message_id: str, how: How) -> Moved:
        async def choose(reading: Reading) -> _Move:
            thread = reading.thread
            number = await self._run_opened_by(reading, message_id)
            return thread.tree.parent(number), [*thread.undo[1 - _UNDO_DEPTH :], thread.head]

        return await self._move(key, "rollback", choose, how)

    async def cancel_rollback(self, key: ThreadKey, how: How) -> Moved:
        async def choose(reading: Reading) -> _Move:
            if not (undo := reading.thread.undo):
                raise Error(Reason.NO_ROLLBACK, "The thread has no rollback to cancel.")
            return undo[-1], undo[:-1]

        return await self._move(key, "cancel rollback", choose, how)

    async def switch(
        self, key: ThreadKey, how: How, *, run_id: str = "", message_id: str = ""
    ) -> Moved:
        """Go to the end of the newest branch through a run or a message."""

        async def choose(reading: Reading) -> _Move:
            if run_id:
                if not (number := await reading.find_run(run_id)):
                    raise unknown_run(run_id)
            elif not (number := max(await self._runs_with(reading, message_id), default=0)):
                raise Error(Reason.MESSAGE_NOT_FOUND, f"The thread has no message {message_id!r}.")
            return reading.thread.tree.newest_below(number), []

        return await self._move(key, "switch", choose, how)

    async def _move(
        self, key: ThreadKey, name: str, choose: Callable[[Reading], Awaitable[_Move]], how: How
    ) -> Moved:
        file_changes: list[FileChange] = []
        token = ""

        async def decide(reading: Reading) -> Change | None:
            nonlocal token
            thread = reading.thread
            if not thread.exists:
                raise unknown_thread(key.thread_id)
            head, undo = await choose(reading)
            # Checked before a live run is stopped. Its files are known only afterwards.
            token = digest(thread.epoch, str(thread.head), str(head)).hex()
            if how.preview_token and not how.preview_token.startswith(token):
                raise _outdated("thread has")
            if head == thread.head and (thread.live or list(undo) == list(thread.undo)):
                return None
            if thread.live and not how.preview:
                raise Busy
            change = None if how.preview else await _moving(reading, head, undo)
            file_changes[:] = await self._restores.plan(reading, head, change, force=how.force)
            token += digest(*(repr((c.path, c.found, c.wanted)) for c in file_changes)).hex()
            if how.preview_token not in ("", token):
                raise _outdated("files have")
            if change and change.edits:  # So that the user's other runs know of company.
                change.thread = replace(change.thread, updated_at=clock.now())
            return change

        done = receipt(name, how.request_id)
        thread = await self._stopper.stopping_first(
            key, lambda: self._threads.change(key, decide, done)
        )
        if not how.preview:
            await self._restores.finish(key, thread)
        return Moved(thread, file_changes, token if how.preview else "")

    async def _runs_with(self, reading: Reading, message_id: str) -> list[int]:
        live = await self._feeds.peek(reading)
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
        live = await self._feeds.peek(reading) if number == reading.thread.live else None
        piece = Piece.of(live.fold) if live else (await reading.pieces([number]))[0]
        if not piece.opens_turn or transcript.messages_in([piece.body])[0]["id"] != message_id:
            raise invalid("message_id", "a rollback goes to a message that the user sent")
        return number


def _outdated(what: str) -> Error:
    return Error(Reason.PREVIEW_OUTDATED, f"The {what} changed since the preview.")


async def _moving(reading: Reading, head: int, undo: Sequence[int]) -> Change:
    standing = (await reading.summaries([head]))[0].standing if head else None
    moved = transitions.move_head(reading.thread, head, standing, await reading.trail(head), undo)
    return Change(reading.key, moved, state=formats.dump(await reading.state(head)))
