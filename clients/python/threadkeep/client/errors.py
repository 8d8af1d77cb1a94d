"""Refusals, by what a caller can do about them."""

from typing import Any

from grpc import StatusCode


class ThreadkeepError(Exception):
    """`reason` is an `ErrorReason` without its prefix, or empty if the server never answered."""

    def __init__(self, message: str, code: StatusCode, reason: str, details: dict[str, str]):
        super().__init__(message)
        self.code, self.reason, self.details = code, reason, details


class InvalidArgument(ThreadkeepError):
    """The request is wrong, or too large."""


class NotFound(ThreadkeepError):
    """There is no such thread, run, message, item or file."""


class Conflict(ThreadkeepError):
    """The thread is not in a state for that, as when it is busy."""


class Denied(ThreadkeepError):
    """The credential is missing, not valid, or does not allow that."""


class TooMany(ThreadkeepError):
    """A limit on runs, streams or queue items has been reached."""


class Unavailable(ThreadkeepError):
    """There was no answer in time. A command may or may not have taken effect."""


class RunFailed(ThreadkeepError):
    """A run ended with an error, whose code is the `reason`. What it had produced is kept."""


class NoAnswer(ThreadkeepError):
    """The run that `ask` started was stopped, or waits. `thread.wait()` says what it has."""


class Stopped(Exception):
    """The run that is being recorded is over. Leaving its `with` block swallows this."""


_KINDS = {
    StatusCode.INVALID_ARGUMENT: InvalidArgument,
    StatusCode.NOT_FOUND: NotFound,
    StatusCode.FAILED_PRECONDITION: Conflict,
    StatusCode.ABORTED: Conflict,
    StatusCode.ALREADY_EXISTS: Conflict,
    StatusCode.UNAUTHENTICATED: Denied,
    StatusCode.PERMISSION_DENIED: Denied,
    StatusCode.RESOURCE_EXHAUSTED: TooMany,
    StatusCode.UNAVAILABLE: Unavailable,
    StatusCode.DEADLINE_EXCEEDED: Unavailable,
}


def typed(error: Any) -> ThreadkeepError:
    """From a `grpc.RpcError`."""
    # Imported here, as most programs never need them.
    from google.rpc.error_details_pb2 import ErrorInfo
    from google.rpc.status_pb2 import Status

    info = ErrorInfo()
    data = dict(tuple(error.trailing_metadata() or ())).get("grpc-status-details-bin", b"")
    for detail in Status.FromString(data).details:
        detail.Unpack(info)
    kind = _KINDS.get(error.code(), ThreadkeepError)
    return kind(error.details(), error.code(), info.reason, dict(info.metadata))
