"""Why a request was refused or a run failed, and what each transport calls it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

logger = logging.getLogger(__name__)


class Reason(Enum):
    """The values of `ErrorReason` in errors.proto, where each is described."""

    INVALID_ARGUMENT = auto()
    LIMIT_EXCEEDED = auto()
    UNAUTHENTICATED = auto()
    KEYS_UNAVAILABLE = auto()
    TOO_MANY = auto()
    SPOOL_FULL = auto()
    FORBIDDEN = auto()
    UNSUPPORTED_MEDIA_TYPE = auto()
    APP_NOT_FOUND = auto()
    THREAD_NOT_FOUND = auto()
    RUN_NOT_FOUND = auto()
    MESSAGE_NOT_FOUND = auto()
    ITEM_NOT_FOUND = auto()
    FILE_NOT_FOUND = auto()
    WORKSPACE_UNAVAILABLE = auto()
    NO_LIVE_RUN = auto()
    THREAD_BUSY = auto()
    THREAD_CHANGED = auto()
    RUN_ID_REUSED = auto()
    STALE_REQUEST = auto()
    NOT_WAITING = auto()
    ANSWER_REQUIRED = auto()
    ITEM_SENT = auto()
    ITEM_HELD = auto()
    ITEM_REMOVED = auto()
    QUEUE_FULL = auto()
    NO_ROLLBACK = auto()
    PREVIEW_OUTDATED = auto()
    STORAGE_UNAVAILABLE = auto()
    SHUTTING_DOWN = auto()
    HISTORY_DAMAGED = auto()
    REQUEST_TIMEOUT = auto()
    RESOLVER_FAILED = auto()
    NO_AGENT = auto()
    THREAD_EXISTS = auto()
    INTERNAL = auto()

    AGENT_UNREACHABLE = auto()
    AGENT_HTTP_ERROR = auto()
    AGENT_NOT_SSE = auto()
    AGENT_SILENT = auto()
    AGENT_BROKE_OFF = auto()
    AGENT_CRASHED = auto()
    AGENT_VIOLATION = auto()
    RUN_TIMEOUT = auto()
    INSTANCE_LOST = auto()


# The gRPC status code and the HTTP status of each reason that can refuse a request.
_STATUSES = {
    Reason.INVALID_ARGUMENT: ("INVALID_ARGUMENT", 400),
    Reason.LIMIT_EXCEEDED: ("INVALID_ARGUMENT", 413),
    Reason.UNAUTHENTICATED: ("UNAUTHENTICATED", 401),
    Reason.KEYS_UNAVAILABLE: ("UNAVAILABLE", 503),
    Reason.RESOLVER_FAILED: ("UNAVAILABLE", 503),
    Reason.REQUEST_TIMEOUT: ("DEADLINE_EXCEEDED", 408),
    Reason.TOO_MANY: ("RESOURCE_EXHAUSTED", 429),
    Reason.SPOOL_FULL: ("RESOURCE_EXHAUSTED", 507),
    Reason.FORBIDDEN: ("PERMISSION_DENIED", 403),
    Reason.UNSUPPORTED_MEDIA_TYPE: ("INVALID_ARGUMENT", 415),
    Reason.APP_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.THREAD_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.RUN_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.MESSAGE_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.ITEM_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.FILE_NOT_FOUND: ("NOT_FOUND", 404),
    Reason.WORKSPACE_UNAVAILABLE: ("UNAVAILABLE", 503),
    Reason.NO_LIVE_RUN: ("NOT_FOUND", 404),
    Reason.THREAD_BUSY: ("FAILED_PRECONDITION", 409),
    Reason.THREAD_CHANGED: ("ABORTED", 409),
    Reason.RUN_ID_REUSED: ("ALREADY_EXISTS", 409),
    Reason.THREAD_EXISTS: ("ALREADY_EXISTS", 409),
    Reason.STALE_REQUEST: ("FAILED_PRECONDITION", 409),
    Reason.NOT_WAITING: ("FAILED_PRECONDITION", 409),
    Reason.ANSWER_REQUIRED: ("FAILED_PRECONDITION", 409),
    Reason.ITEM_SENT: ("FAILED_PRECONDITION", 409),
    Reason.ITEM_HELD: ("ABORTED", 409),
    Reason.ITEM_REMOVED: ("ABORTED", 409),
    Reason.QUEUE_FULL: ("RESOURCE_EXHAUSTED", 429),
    Reason.NO_AGENT: ("FAILED_PRECONDITION", 409),
    Reason.NO_ROLLBACK: ("FAILED_PRECONDITION", 409),
    Reason.PREVIEW_OUTDATED: ("FAILED_PRECONDITION", 409),
    Reason.STORAGE_UNAVAILABLE: ("UNAVAILABLE", 503),
    Reason.SHUTTING_DOWN: ("UNAVAILABLE", 503),
    Reason.HISTORY_DAMAGED: ("DATA_LOSS", 500),
}


class Error(Exception):
    """An error whose message is fit to show to the caller."""

    def __init__(self, reason: Reason, message: str, **details: str) -> None:
        # It may quote the request, and gRPC sends it in trailers, which are limited to 8 KiB.
        message = message[:600]
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.details = {name: value[:600] for name, value in details.items()}
        self.grpc_code, self.http_status = _STATUSES.get(reason, ("INTERNAL", 500))

    @property
    def retry_headers(self) -> dict[str, str]:
        """How many seconds to wait, if that is known. A backend's stub reads it as a trailer."""
        seconds = self.details.get("retry_after")
        return {"retry-after": seconds} if seconds else {}


class SetupError(Exception):
    """The server cannot start as configured. The message is for its operator."""


def invalid(field: str, problem: str) -> Error:
    return Error(Reason.INVALID_ARGUMENT, f"{field}: {problem}", field=field)


def too_many(who: str, limit: int, things: str, retry_after: int = 1) -> Error:
    message = f"{who} is at the limit of {limit} {things}."
    return Error(Reason.TOO_MANY, message, retry_after=str(retry_after))


def too_slow(message: str) -> Error:
    return Error(Reason.REQUEST_TIMEOUT, message)


def shutting_down() -> Error:
    return Error(Reason.SHUTTING_DOWN, "This instance is shutting down. Try again.")


def lapsed() -> Error:
    return Error(Reason.UNAUTHENTICATED, "The credential has expired.")


def only_for_backends(what: str) -> Error:
    return Error(Reason.FORBIDDEN, f"{what} is for backends, and needs a service key.")


def unknown_thread(thread_id: str) -> Error:
    return Error(Reason.THREAD_NOT_FOUND, f"There is no thread {thread_id!r}.")


def unknown_run(run_id: str) -> Error:
    return Error(Reason.RUN_NOT_FOUND, f"The thread has no run {run_id!r}.")


def unknown_message(message_id: str) -> Error:
    return Error(Reason.MESSAGE_NOT_FOUND, f"The current branch has no message {message_id!r}.")


def forget_frames(error: BaseException) -> None:
    """They hold the request, often in a cycle with the error, and cycles are seldom collected."""
    while True:
        earlier = error.__context__
        error.__traceback__ = error.__context__ = error.__cause__ = None
        if earlier is None:
            return
        error = earlier


@contextmanager
def internal_errors(route: str) -> Iterator[None]:
    """Log a bug, and tell the caller no more than that there was one."""
    try:
        yield
    except Error:
        raise
    except Exception:
        logger.exception("%s failed", route)
        raise Error(Reason.INTERNAL, "The server failed. Its log has the details.") from None
