"""What to ask next and when to try again, with no I/O, for both kinds of client."""

import random
from time import monotonic
from typing import Any
from uuid import uuid4

from grpc import StatusCode

from threadkeep.client.errors import typed
from threadkeep.v1.admin_service_pb2 import EraseUserRequest, ExportUserRequest
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.history_service_pb2 import AddMessagesRequest
from threadkeep.v1.run_service_pb2 import GetRunRequest

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# What a cut connection looks like, when the server has given no reason. A server cancels the
# calls that reach it as it stops.
_CUT = (StatusCode.INTERNAL, StatusCode.UNKNOWN, StatusCode.CANCELLED)
# How grpcio tells of a call that closing its own channel has cancelled.
_CLOSED = "Channel closed!"


class Retries:
    """Allows attempts for some seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline, self._pause = seconds, monotonic() + seconds, _FIRST_PAUSE

    @classmethod
    def going_on(cls, earlier: Retries | None, began: float, seconds: float) -> Retries:
        """For a stream, which has a new allowance after a response or a long quiet connection."""
        return earlier if earlier and monotonic() - began < seconds else cls(seconds)

    def after_call(self, request: Any, began: float) -> Retries:
        """The time that a call has spent in waiting does not count."""
        is_first = self._pause == _FIRST_PAUSE
        earlier = None if is_first else self
        return self.going_on(earlier, began, self._seconds) if may_wait(request) else self

    @property
    def left(self) -> float:
        return max(self._deadline - monotonic(), 0)

    def pause_after(self, failure: Exception, *, of_any_kind: bool = False) -> float:
        """How long to wait before the next attempt. Raises if there is to be none."""
        error = typed(failure)
        may_pass = error.code is StatusCode.UNAVAILABLE or error.reason == "THREAD_CHANGED"
        may_pass |= of_any_kind or (error.code in _CUT and not error.reason)
        pause = self._pause * random.uniform(0.5, 1)
        if not may_pass or pause >= self.left or _CLOSED in str(error):
            raise error from None
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        return pause


class Stream:
    """Keeps its request's cursor current, and joins fragments."""

    def __init__(self, request: Any) -> None:
        self._request, self._fragments = request, list[bytes]()
        self._has_cursor = hasattr(request, "cursor")
        self._last: Any = None
        self._has_begun = False

    def resume(self) -> Any:
        """The request for the next connection."""
        self._fragments.clear()
        if self._last is not None:
            self._request.cursor = self._last.cursor
        return self._request

    def take(self, response: Any) -> Any:
        self._has_begun = True
        if self._has_cursor:
            if response.HasField("cursor"):
                self._last = response
            if response.HasField("fragment"):
                self._join(response)
        return response

    def pause_after(self, failure: Exception, retries: Retries) -> float:
        """An export can neither resume nor say that it starts over."""
        if self._has_begun and isinstance(self._request, ExportUserRequest):
            raise typed(failure) from None
        return retries.pause_after(failure)

    def _join(self, response: Any) -> None:
        self._fragments.append(response.fragment.data)
        if response.fragment.last:
            response.events.append(Event.FromString(b"".join(self._fragments)))
            self._fragments.clear()
        response.ClearField("fragment")


def identified(request: Any) -> Any:
    if hasattr(request, "request_id") and not request.request_id:
        request.request_id = str(uuid4())
    return request


def may_wait(request: Any) -> bool:
    """Whether it takes as long as a run does, or as there is data, and so has no deadline."""
    is_waiting = isinstance(request, GetRunRequest) and request.wait
    return is_waiting or isinstance(request, AddMessagesRequest | EraseUserRequest)
