"""What the clients take and give, where the generated messages would be awkward."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal

from grpc import StatusCode

from threadkeep.client.errors import RunFailed
from threadkeep.v1 import threads_pb2
from threadkeep.v1.history_service_pb2 import AddedMessage
from threadkeep.v1.messages_pb2 import Interrupt, Message, RunAgentInput, TokenUsage, ToolCall
from threadkeep.v1.run_service_pb2 import GetRunResponse

IfBusy = Literal["reject", "enqueue", "interrupt"]
Behind = Literal["append", "branch"]
Attachments = Literal["url", "inline"]
StatusName = Literal["live", "succeeded", "waiting", "stopped", "failed"]
# Each may also be as AG-UI has it: a dict, or a model of the package `ag-ui-protocol`.
Input = RunAgentInput | Mapping[str, Any] | Any
AnyMessage = AddedMessage | Message | Mapping[str, Any] | Any


class Status(IntEnum):
    """A run's status. It prints as its name, and equals that as well as its generated constant."""

    NONE = threads_pb2.RUN_STATUS_UNSPECIFIED
    LIVE = threads_pb2.RUN_STATUS_LIVE
    SUCCEEDED = threads_pb2.RUN_STATUS_SUCCEEDED
    WAITING = threads_pb2.RUN_STATUS_WAITING
    STOPPED = threads_pb2.RUN_STATUS_STOPPED
    FAILED = threads_pb2.RUN_STATUS_FAILED
    QUEUED = threads_pb2.RUN_STATUS_QUEUED

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"Status.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __eq__(self, other: object) -> bool:
        return other == (str(self) if isinstance(other, str) else int(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class _View:
    """Has all the fields of a generated message, which is its `proto`."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto

    def __repr__(self) -> str:
        return repr(self.proto)

    def __eq__(self, other: object) -> bool:
        return bool(self.proto == getattr(other, "proto", other))

    @property
    def status(self) -> Status:
        return Status(self.proto.status)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "proto"), name)


# So that an editor offers the generated fields.
if TYPE_CHECKING:
    _Thread, _Run = threads_pb2.Thread, threads_pb2.Run
else:
    _Thread = _Run = object


class ThreadInfo(_View, _Thread):  # type: ignore[misc, valid-type]
    """A thread as it stands."""

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.proto.metadata_json or "{}"))

    @property
    def private_metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.proto.private_metadata_json or "{}"))


class RunInfo(_View, _Run):  # type: ignore[misc, valid-type]
    """A run, and its place in its thread."""


@dataclass(frozen=True)
class RunResult:
    """A run or a queued message, and what has come of it."""

    run_id: str
    status: Status
    # All that the assistant has said, and the id of its last message.
    text: str
    message_id: str
    # What a run that waits has asked: by interrupts, by calls of your tools, or as LangGraph does.
    interrupts: list[Interrupt]
    pending_tool_calls: list[ToolCall]
    questions: list[Any]
    usage: list[TokenUsage]
    error_code: str
    error_message: str

    @classmethod
    def of(cls, response: GetRunResponse) -> RunResult:
        run = response.run
        return cls(
            run.run_id,
            Status(run.status),
            response.text,
            response.message_id,
            list(response.interrupts),
            list(response.pending_tool_calls),
            [*map(json.loads, response.questions_json)],
            list(run.usage),
            run.error_code,
            run.error_message,
        )

    def raise_if_failed(self) -> None:
        if self.status is Status.FAILED:
            raise run_failed(self.error_code, self.error_message)


def run_failed(code: str, message: str) -> RunFailed:
    return RunFailed(message or "The run has failed.", StatusCode.ABORTED, code, {})


def as_input(given: Input | None) -> RunAgentInput | None:
    if given is None or isinstance(given, RunAgentInput):
        return given
    return RunAgentInput(extra_json=_json(given))


def as_added(given: AnyMessage, author: str, time: datetime | None) -> AddedMessage:
    if isinstance(given, AddedMessage):
        return given
    message = given if isinstance(given, Message) else Message(extra_json=_json(given))
    added = AddedMessage(message=message, author=author)
    if time:
        added.create_time.FromMilliseconds(round(time.timestamp() * 1000))
    return added


def as_json(value: Mapping[str, Any] | None) -> str | None:
    return None if value is None else _json(value)


def enum_name(prefix: str, name: str) -> Any:
    """A generated message takes an enum's value by its name too."""
    return f"{prefix}_{name.upper()}" if name else None


def _json(value: Any) -> str:
    """The server reads `extra_json` as the keys of the message that has it."""

    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "model_dump"):
            return other.model_dump(mode="json", by_alias=True, exclude_none=True)
        raise TypeError(f"{type(other).__name__} is not JSON")

    return json.dumps(value, default=plain)
