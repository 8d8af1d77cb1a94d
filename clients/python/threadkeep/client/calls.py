"""What to ask next and when to try again, with no I/O, for both kinds of client."""

import random
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any
from uuid import uuid4

from grpc import StatusCode

from threadkeep.client.errors import typed
from threadkeep.v1.events_pb2 import Event

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# What a cut connection looks like, when the server has given no reason. A server cancels the
# calls that reach it as it stops.
_CUT = (StatusCode.INTERNAL, StatusCode.UNKNOWN, StatusCode.CANCELLED)
# How grpcio tells of a call that closing its own channel has cancelled.
_CLOSED = "Channel closed!"


class Retries:
    """Allows attempts for some seconds."""

    def __init__(self, seconds: float) -> None:
        self._deadline, self._pause = monotonic() + seconds, _FIRST_PAUSE

    @classmethod
    def going_on(cls, earlier: Retries | None, began: float, seconds: float) -> Retries:
        """For a stream, which has a new allowance after a response or a long quiet connection."""
        return earlier if earlier and monotonic() - began < seconds else cls(seconds)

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


class Call[T]:
    """A request with one result, which is made from all of its responses."""

    def __init__(self, request: Any, result: Callable[..., T]) -> None:
        self.request, self.result = _identified(request), result


class Pages[T]:
    def __init__(self, request: Any, items: Callable[[Any], Iterable[T]]) -> None:
        self.request, self._items = request, items

    def take(self, response: Any) -> Iterable[T]:
        self.request.page_token = response.next_page_token
        return self._items(response)


class Stream[T]:
    """Keeps its request's cursor current, and joins fragments."""

    def __init__(self, request: Any, items: Callable[[Any], Iterable[T]]) -> None:
        self.request, self._items = _identified(request), items
        self._fragments: list[bytes] = []
        self._last: Any = None

    def resume(self) -> Any:
        """The request for the next connection."""
        self._fragments.clear()
        if self._last is not None:
            self.request.cursor = self._last.cursor
        return self.request

    def take(self, response: Any) -> Iterable[T]:
        if response.HasField("cursor"):
            self._last = response
        if response.HasField("fragment"):
            self._fragments.append(response.fragment.data)
            if response.fragment.last:
                response.events.append(Event.FromString(b"".join(self._fragments)))
                self._fragments.clear()
            response.ClearField("fragment")
        return self._items(response)


def _identified(request: Any) -> Any:
    if hasattr(request, "request_id") and not request.request_id:
        request.request_id = str(uuid4())
    return request
