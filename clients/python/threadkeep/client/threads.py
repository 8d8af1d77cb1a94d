"""A handle on one thread. The comments in the protos say what each call does in full."""

import json
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Literal

from grpc import StatusCode

from threadkeep.client.calls import Call, Pages, Stream
from threadkeep.client.errors import ThreadkeepError
from threadkeep.client.methods import Async, Blocking, many, one, recorded
from threadkeep.v1 import (
    file_service_pb2,
    history_service_pb2,
    queue_service_pb2,
    run_service_pb2,
    threads_pb2,
)
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.files_pb2 import File
from threadkeep.v1.messages_pb2 import Message, PartSource, RunAgentInput

IfBusy = Literal["reject", "enqueue", "interrupt"]
Behind = Literal["append", "branch"]
Attachments = Literal["url", "inline"]

_events = attrgetter("events")


class _Thread:
    def __init__(self, drive: Callable[[Any], Any], thread_id: str, app: str, user_id: str) -> None:
        self._drive, self.id = drive, thread_id
        self._key: dict[str, Any] = {"thread_id": thread_id, "app": app, "user_id": user_id}

    @many
    def send(
        self,
        text: str = "",
        *,
        input: RunAgentInput | None = None,
        if_busy: IfBusy = "reject",
        behind: Behind = "append",
    ) -> Stream[Event]:
        """Send a message once iteration begins, and yield the events of the run that answers."""
        busy = run_service_pb2.IfBusy.Value(f"IF_BUSY_{if_busy.upper()}")
        request = run_service_pb2.RunRequest(**self._key, text=text, input=input, if_busy=busy)
        request.behind = run_service_pb2.Behind.Value(f"BEHIND_{behind.upper()}")
        return Stream(request, _events)

    @recorded
    def record(
        self,
        text: str = "",
        *,
        input: RunAgentInput | None = None,
        item_id: str = "",
        if_busy: Literal["reject", "interrupt"] = "reject",
        behind: Behind = "append",
    ) -> run_service_pb2.RecordStart:
        """Store a message, and an answer that you write yourself within the `with` block."""
        start = run_service_pb2.RecordStart(**self._key, text=text, input=input, item_id=item_id)
        start.if_busy = run_service_pb2.IfBusy.Value(f"IF_BUSY_{if_busy.upper()}")
        start.behind = run_service_pb2.Behind.Value(f"BEHIND_{behind.upper()}")
        return start

    @one
    def history(self, *, attachments: Attachments = "url") -> Call[list[Message]]:
        """The messages of the current branch, as far as a live run has come."""
        request = history_service_pb2.SnapshotRequest(
            **self._key, follow=False, attachments=attachments
        )
        return Call(request, _messages_in)

    @many
    def follow(self, *, limit: int = 0) -> Stream[Event]:
        """Yield a snapshot, and then the rest of a live run."""
        return Stream(
            history_service_pb2.SnapshotRequest(**self._key, follow=True, limit=limit), _events
        )

    @many
    def watch(self, *, limit: int = 0) -> Stream[history_service_pb2.WatchThreadResponse]:
        """Yield a snapshot, and then all that happens to the thread, without end."""
        return Stream(
            history_service_pb2.WatchThreadRequest(**self._key, limit=limit), lambda each: (each,)
        )

    @one
    def stop(self, run_id: str = "") -> Call[str]:
        return Call(
            run_service_pb2.CancelRunRequest(**self._key, run_id=run_id), attrgetter("run_id")
        )

    @many
    def messages(self, *, page_size: int = 0) -> Pages[history_service_pb2.ListedMessage]:
        """Yield the messages of all branches, newest first."""
        request = history_service_pb2.ListMessagesRequest(**self._key, page_size=page_size)
        return Pages(request, lambda page: reversed(page.messages))

    @many
    def runs(self, *, page_size: int = 0) -> Pages[threads_pb2.Run]:
        return Pages(
            run_service_pb2.ListRunsRequest(**self._key, page_size=page_size), attrgetter("runs")
        )

    @one
    def enqueue(
        self, text: str = "", *, input: RunAgentInput | None = None
    ) -> Call[threads_pb2.QueueItem]:
        return Call(
            queue_service_pb2.EnqueueRequest(**self._key, text=text, input=input),
            attrgetter("item"),
        )

    @one
    def queue(self) -> Call[list[threads_pb2.QueueItem]]:
        return Call(
            queue_service_pb2.ListQueueRequest(**self._key), lambda response: list(response.items)
        )

    @one
    def edit_item(self, item_id: str, text: str) -> Call[threads_pb2.QueueItem]:
        return Call(
            queue_service_pb2.EditItemRequest(**self._key, item_id=item_id, text=text),
            attrgetter("item"),
        )

    @one
    def move_item(self, item_id: str, index: int) -> Call[None]:
        return Call(
            queue_service_pb2.MoveItemRequest(**self._key, item_id=item_id, index=index), _nothing
        )

    @one
    def remove_item(self, item_id: str) -> Call[None]:
        return Call(queue_service_pb2.RemoveItemRequest(**self._key, item_id=item_id), _nothing)

    @one
    def send_now(self, item_id: str) -> Call[None]:
        return Call(queue_service_pb2.SendNowRequest(**self._key, item_id=item_id), _nothing)

    @one
    def rollback(
        self, message_id: str, *, preview: bool = False, force: bool = False
    ) -> Call[history_service_pb2.RollbackResponse]:
        return Call(
            history_service_pb2.RollbackRequest(
                **self._key, message_id=message_id, preview=preview, force=force
            ),
            _itself,
        )

    @one
    def cancel_rollback(
        self, *, preview: bool = False, force: bool = False
    ) -> Call[history_service_pb2.CancelRollbackResponse]:
        return Call(
            history_service_pb2.CancelRollbackRequest(**self._key, preview=preview, force=force),
            _itself,
        )

    @one
    def switch_branch(
        self, run_id: str, *, preview: bool = False, force: bool = False
    ) -> Call[history_service_pb2.SwitchBranchResponse]:
        return Call(
            history_service_pb2.SwitchBranchRequest(
                **self._key, run_id=run_id, preview=preview, force=force
            ),
            _itself,
        )

    @many
    def files(self, *, run_id: str = "", page_size: int = 0) -> Pages[File]:
        return Pages(
            file_service_pb2.ListFilesRequest(**self._key, run_id=run_id, page_size=page_size),
            attrgetter("files"),
        )

    @one
    def read_file(self, path: str, *, run_id: str = "") -> Call[bytes]:
        request = file_service_pb2.ReadFileRequest(**self._key, path=path, run_id=run_id)
        return Call(request, lambda *parts: b"".join(part.data for part in parts))

    @one
    def upload(self, data: bytes, mime_type: str) -> Call[PartSource]:
        """Store an attachment, and return the source for a content part of a message."""
        request = file_service_pb2.UploadRequest(**self._key, data=data, mime_type=mime_type)
        return Call(request, attrgetter("source"))

    @one
    def get(self) -> Call[threads_pb2.Thread]:
        return Call(history_service_pb2.GetThreadRequest(**self._key), attrgetter("thread"))

    @one
    def update(
        self, *, title: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Call[threads_pb2.Thread]:
        text = None if metadata is None else json.dumps(metadata)
        return Call(
            history_service_pb2.UpdateThreadRequest(**self._key, title=title, metadata_json=text),
            attrgetter("thread"),
        )

    @one
    def delete(self) -> Call[list[str]]:
        """Delete the thread, and return the thread ids that the agent knew it by."""
        return Call(
            history_service_pb2.DeleteThreadRequest(**self._key), lambda r: list(r.agent_thread_ids)
        )


class Thread(_Thread, Blocking):
    pass


class AsyncThread(_Thread, Async):
    pass


def _messages_in(*responses: history_service_pb2.SnapshotResponse) -> list[Message]:
    stream, messages = Stream[Event](None, _events), list[Message]()
    for event in (event for response in responses for event in stream.take(response)):
        if event.HasField("run_error"):
            error = event.run_error
            raise ThreadkeepError(error.message, StatusCode.DATA_LOSS, error.code, {})
        messages += [*event.messages_snapshot.messages, *event.run_started.input.messages]
    return messages


def _itself(response: Any) -> Any:
    return response


def _nothing(response: object) -> None:
    return None
