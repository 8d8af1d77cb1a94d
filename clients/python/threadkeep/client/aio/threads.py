"""A handle on one thread. The comments in the protos say what each call does in full."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing
from datetime import datetime
from typing import Any, Literal

from grpc import StatusCode

from threadkeep.client.aio.pages import pages
from threadkeep.client.aio.runs import AsyncRunStream, events_of
from threadkeep.client.calls import Stream, identified
from threadkeep.client.connections import AsyncConnection
from threadkeep.client.errors import NoAnswer, NotFound, ThreadkeepError
from threadkeep.client.recording import AsyncRecording
from threadkeep.client.values import (
    AnyMessage,
    Attachments,
    Behind,
    IfBusy,
    Input,
    RunInfo,
    RunResult,
    Status,
    ThreadInfo,
    as_added,
    as_input,
    as_json,
    enum_name,
)
from threadkeep.v1 import file_service_pb2 as file_pb
from threadkeep.v1 import history_service_pb2 as history_pb
from threadkeep.v1 import queue_service_pb2 as queue_pb
from threadkeep.v1 import run_service_pb2 as run_pb
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.files_pb2 import File
from threadkeep.v1.messages_pb2 import ContentPart, ContentParts, Message, PartSource, RunAgentInput
from threadkeep.v1.threads_pb2 import QueueItem


class AsyncThread:
    def __init__(self, connection: AsyncConnection, thread_id: str, app: str, user_id: str) -> None:
        self.id, self._connection = thread_id, connection
        self._key: dict[str, Any] = {"thread_id": thread_id, "app": app, "user_id": user_id}

    # Runs

    async def ask(
        self,
        text: str = "",
        *,
        input: Input | None = None,
        if_busy: IfBusy = "reject",
        request_id: str = "",
    ) -> str:
        """Send a message, and return the whole answer.

        Raises `RunFailed` if the run fails, and `NoAnswer` if it is stopped or has a question.
        """
        run = self.send(text, input=input, if_busy=if_busy, request_id=request_id)
        result = await run.wait()
        result.raise_if_failed()
        if result.status is not Status.SUCCEEDED:
            what = "was stopped" if result.status is Status.STOPPED else "waits for an answer"
            details = {"run_id": result.run_id, "text": result.text}
            raise NoAnswer(f"The run {what}.", StatusCode.ABORTED, result.status.name, details)
        return result.text

    def send(
        self,
        text: str = "",
        *,
        input: Input | None = None,
        if_busy: IfBusy = "reject",
        behind: Behind = "append",
        request_id: str = "",
        on_restart: Callable[[], object] | None = None,
    ) -> AsyncRunStream:
        """Send a message now, and return the stream of the run that answers it.

        `request_id` becomes the run's id, and sending it again only joins that run. `on_restart`
        is called if the events start over with a snapshot, as when the run's server was lost.
        """
        request = run_pb.RunRequest(
            **self._key,
            text=text,
            input=as_input(input),
            if_busy=enum_name("IF_BUSY", if_busy),
            behind=enum_name("BEHIND", behind),
            request_id=request_id,
        )
        return AsyncRunStream(self._connection, identified(request), on_restart)

    def approve(
        self, approved: bool = True, *, run_id: str = "", request_id: str = ""
    ) -> AsyncRunStream:
        """Say yes, or no, to all that the thread has asked, and return the run that goes on.

        With the `run_id` that asked, it cannot hit a later question. For any other kind of answer,
        `send` an `input` with `resume`.
        """
        asker = RunAgentInput(parent_run_id=run_id) if run_id else None
        request = run_pb.RunRequest(
            **self._key, approve=approved, input=asker, request_id=request_id
        )
        return AsyncRunStream(self._connection, identified(request), None)

    async def regenerate(self, *, request_id: str = "") -> AsyncRunStream:
        """Have the latest user message answered again, on a new branch. It stops a live run."""
        request = history_pb.ListMessagesRequest(**self._key, page_size=1, current_branch_only=True)
        async with aclosing(pages(self._connection, request)) as newest_first:
            async for page in newest_first:
                if said := [each.message for each in page.messages if each.message.role == "user"]:
                    return await self._send_again(
                        (await self.message(said[-1].id)).message, request_id
                    )
        message = "The thread has no user message."
        raise NotFound(message, StatusCode.NOT_FOUND, "MESSAGE_NOT_FOUND", {})

    async def edit(self, message_id: str, text: str, *, request_id: str = "") -> AsyncRunStream:
        """Change a user message's text, and have it answered on a new branch. Attachments stay."""
        message = (await self.message(message_id)).message
        if kept := [part for part in message.content_parts.parts if part.type != "text"]:
            parts = ContentParts(parts=[ContentPart(type="text", text=text), *kept])
            message.content_parts.CopyFrom(parts)
        else:
            message.content = text
        return await self._send_again(message, request_id)

    async def wait(self, run_id: str = "") -> RunResult:
        """Wait for the ending of a run or a queued message, by default the run at the head."""
        request = run_pb.GetRunRequest(**self._key, run_id=run_id, wait=True)
        return RunResult.of(await self._connection.call(request))

    async def run(self, run_id: str = "") -> RunResult:
        """A run or a queued message as far as it has come, by default the run at the head."""
        return RunResult.of(
            await self._connection.call(run_pb.GetRunRequest(**self._key, run_id=run_id))
        )

    def record(
        self,
        text: str = "",
        *,
        input: Input | None = None,
        item_id: str = "",
        if_busy: Literal["reject", "interrupt"] = "reject",
        behind: Behind = "append",
    ) -> AsyncRecording:
        """Store a message, and an answer that you write yourself within the `with` block."""
        start = run_pb.RecordStart(
            **self._key,
            text=text,
            input=as_input(input),
            item_id=item_id,
            if_busy=enum_name("IF_BUSY", if_busy),
            behind=enum_name("BEHIND", behind),
        )
        return self._connection.record(start)

    async def follow(
        self, *, limit: int = 0, on_restart: Callable[[], object] | None = None
    ) -> AsyncIterator[Event]:
        """Yield a snapshot, and then the rest of a live run.

        After the last event it raises `RunFailed` if the newest run has failed, now or earlier.
        """
        request = history_pb.SnapshotRequest(**self._key, follow=True, limit=limit)
        async with aclosing(events_of(self._connection.stream(request), on_restart)) as events:
            async for event in events:
                yield event
        try:
            newest = await self.run()
        except NotFound:
            return
        newest.raise_if_failed()

    def watch(self, *, limit: int = 0) -> AsyncIterator[history_pb.WatchThreadResponse]:
        """Yield a snapshot, and then all that happens to the thread, without end."""
        return self._connection.stream(history_pb.WatchThreadRequest(**self._key, limit=limit))

    async def stop(self, run_id: str = "") -> str:
        """Stop the live run, keeping its text, and return its id."""
        request = run_pb.CancelRunRequest(**self._key, run_id=run_id)
        return str((await self._connection.call(request)).run_id)

    async def runs(self, *, page_size: int = 0) -> AsyncIterator[RunInfo]:
        """Yield the runs of all branches, newest first."""
        request = run_pb.ListRunsRequest(**self._key, page_size=page_size)
        async for page in pages(self._connection, request):
            for run in page.runs:
                yield RunInfo(run)

    # Messages

    async def history(self, *, attachments: Attachments = "url") -> list[Message]:
        """The messages of the current branch, as far as a live run has come."""
        request = history_pb.SnapshotRequest(**self._key, follow=False, attachments=attachments)
        stream, messages = Stream(request), list[Message]()
        for response in await self._connection.call(request):
            for event in stream.take(response).events:
                if event.HasField("run_error"):
                    error = event.run_error
                    raise ThreadkeepError(error.message, StatusCode.DATA_LOSS, error.code, {})
                messages += [*event.messages_snapshot.messages, *event.run_started.input.messages]
        return messages

    async def messages(self, *, page_size: int = 0) -> AsyncIterator[history_pb.ListedMessage]:
        """Yield the messages of all branches, newest first, with their authors, times and votes."""
        request = history_pb.ListMessagesRequest(**self._key, page_size=page_size)
        async for page in pages(self._connection, request):
            for message in reversed(page.messages):
                yield message

    async def message(
        self, message_id: str, *, attachments: Attachments = "url"
    ) -> history_pb.ListedMessage:
        """One message, whole, of any branch."""
        request = history_pb.GetMessageRequest(
            **self._key, message_id=message_id, attachments=attachments
        )
        found: history_pb.ListedMessage = (await self._connection.call(request)).message
        return found

    async def add_messages(
        self,
        messages: Iterable[AnyMessage],
        *,
        author: str = "",
        time: datetime | None = None,
        title: str = "",
        request_id: str = "",
    ) -> int:
        """Add messages with no call of the agent, once no run is live. Says how many were new.

        To give each its own author and time, pass `AddedMessage`s.
        """
        added = [as_added(message, author, time) for message in messages]
        request = history_pb.AddMessagesRequest(
            **self._key, messages=added, title=title, request_id=request_id
        )
        return int((await self._connection.call(request)).added_count)

    async def set_feedback(
        self, message_id: str, rating: Literal[1, -1, 0], comment: str = ""
    ) -> None:
        """Vote on a message. A rating of 0 takes the vote back."""
        await self._connection.call(
            history_pb.SetFeedbackRequest(
                **self._key, message_id=message_id, rating=rating, comment=comment
            )
        )

    async def rollback(
        self, message_id: str, *, preview: bool = False, force: bool = False
    ) -> history_pb.RollbackResponse:
        """Go back to just before a user message. Nothing is deleted."""
        moved: history_pb.RollbackResponse = await self._connection.call(
            history_pb.RollbackRequest(
                **self._key, message_id=message_id, preview=preview, force=force
            )
        )
        return moved

    async def cancel_rollback(
        self, *, preview: bool = False, force: bool = False
    ) -> history_pb.CancelRollbackResponse:
        moved: history_pb.CancelRollbackResponse = await self._connection.call(
            history_pb.CancelRollbackRequest(**self._key, preview=preview, force=force)
        )
        return moved

    async def switch_branch(
        self, run_id: str, *, preview: bool = False, force: bool = False
    ) -> history_pb.SwitchBranchResponse:
        """Go to the end of the newest branch through a run."""
        moved: history_pb.SwitchBranchResponse = await self._connection.call(
            history_pb.SwitchBranchRequest(**self._key, run_id=run_id, preview=preview, force=force)
        )
        return moved

    # The queue

    async def enqueue(
        self, text: str = "", *, input: Input | None = None, request_id: str = ""
    ) -> QueueItem:
        """Send a message when its turn comes, and return at once. Its id becomes its run's."""
        request = queue_pb.EnqueueRequest(
            **self._key, text=text, input=as_input(input), request_id=request_id
        )
        item: QueueItem = (await self._connection.call(request)).item
        return item

    async def queue(self) -> list[QueueItem]:
        return list((await self._connection.call(queue_pb.ListQueueRequest(**self._key))).items)

    async def edit_item(self, item_id: str, text: str) -> QueueItem:
        request = queue_pb.EditItemRequest(**self._key, item_id=item_id, text=text)
        item: QueueItem = (await self._connection.call(request)).item
        return item

    async def move_item(self, item_id: str, index: int) -> None:
        await self._connection.call(
            queue_pb.MoveItemRequest(**self._key, item_id=item_id, index=index)
        )

    async def remove_item(self, item_id: str) -> None:
        await self._connection.call(queue_pb.RemoveItemRequest(**self._key, item_id=item_id))

    async def send_now(self, item_id: str) -> None:
        """Stop any live run, and send this item next."""
        await self._connection.call(queue_pb.SendNowRequest(**self._key, item_id=item_id))

    # Files

    async def files(self, *, run_id: str = "", page_size: int = 0) -> AsyncIterator[File]:
        request = file_pb.ListFilesRequest(**self._key, run_id=run_id, page_size=page_size)
        async for page in pages(self._connection, request):
            for file in page.files:
                yield file

    async def read_file(self, path: str, *, run_id: str = "") -> bytes:
        request = file_pb.ReadFileRequest(**self._key, path=path, run_id=run_id)
        return b"".join(part.data for part in await self._connection.call(request))

    async def upload(self, data: bytes, mime_type: str) -> PartSource:
        """Store an attachment, and return the source for a content part of a message."""
        request = file_pb.UploadRequest(**self._key, data=data, mime_type=mime_type)
        source: PartSource = (await self._connection.call(request)).source
        return source

    # Itself

    async def get(self) -> ThreadInfo:
        return ThreadInfo(
            (await self._connection.call(history_pb.GetThreadRequest(**self._key))).thread
        )

    async def update(
        self,
        *,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        private_metadata: Mapping[str, Any] | None = None,
        merge: bool = False,
        archived: bool | None = None,
        create: bool = False,
    ) -> ThreadInfo:
        """Change what is given. With `merge`, other keys of metadata stay, and None removes one."""
        request = history_pb.UpdateThreadRequest(
            **self._key,
            title=title,
            metadata_json=as_json(metadata),
            private_metadata_json=as_json(private_metadata),
            merge=merge,
            archived=archived,
            create=create,
        )
        return ThreadInfo((await self._connection.call(request)).thread)

    async def delete(self) -> list[str]:
        """Delete the thread, and return the thread ids that the agent knew it by."""
        request = history_pb.DeleteThreadRequest(**self._key)
        return list((await self._connection.call(request)).agent_thread_ids)

    async def _send_again(self, message: Message, request_id: str) -> AsyncRunStream:
        again = RunAgentInput(messages=[message])
        return await self.send(input=again, if_busy="interrupt", request_id=request_id)
