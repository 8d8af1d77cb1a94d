"""Clients of Threadkeep, whose streams resume and whose commands retry by themselves."""

from threadkeep.client.clients import AsyncClient, Client
from threadkeep.client.errors import (
    Conflict,
    Denied,
    InvalidArgument,
    NotFound,
    RunFailed,
    Stopped,
    ThreadkeepError,
    TooMany,
    Unavailable,
)
from threadkeep.client.recording import AsyncRecording, Recording
from threadkeep.client.stubs import Stubs
from threadkeep.client.threads import AsyncThread, Thread

__all__ = [
    "AsyncClient",
    "AsyncRecording",
    "AsyncThread",
    "Client",
    "Conflict",
    "Denied",
    "InvalidArgument",
    "NotFound",
    "Recording",
    "RunFailed",
    "Stopped",
    "Stubs",
    "Thread",
    "ThreadkeepError",
    "TooMany",
    "Unavailable",
]
