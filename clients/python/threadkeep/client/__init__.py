"""Clients of Threadkeep, whose streams resume and whose commands retry by themselves."""

from threadkeep.client.aio.clients import AsyncClient
from threadkeep.client.aio.runs import AsyncRunStream
from threadkeep.client.aio.threads import AsyncThread
from threadkeep.client.blocking.clients import Client
from threadkeep.client.blocking.runs import RunStream
from threadkeep.client.blocking.threads import Thread
from threadkeep.client.errors import (
    Conflict,
    Denied,
    InvalidArgument,
    NoAnswer,
    NotFound,
    RunFailed,
    Stopped,
    ThreadkeepError,
    TooMany,
    Unavailable,
)
from threadkeep.client.recording import AsyncRecording, Recording
from threadkeep.client.stubs import Stubs
from threadkeep.client.values import RunInfo, RunResult, Status, ThreadInfo

__all__ = [
    "AsyncClient",
    "AsyncRecording",
    "AsyncRunStream",
    "AsyncThread",
    "Client",
    "Conflict",
    "Denied",
    "InvalidArgument",
    "NoAnswer",
    "NotFound",
    "Recording",
    "RunFailed",
    "RunInfo",
    "RunResult",
    "RunStream",
    "Status",
    "Stopped",
    "Stubs",
    "Thread",
    "ThreadInfo",
    "ThreadkeepError",
    "TooMany",
    "Unavailable",
]
