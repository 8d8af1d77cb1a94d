"""Lets a method be written once, and be blocking on one handle and async on the other."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, overload

from threadkeep.client.calls import Call, Pages, Stream
from threadkeep.client.recording import AsyncRecording, Recording
from threadkeep.v1.run_service_pb2 import RecordStart


class Blocking:
    _drive: Callable[[Any], Any]


class Async:
    _drive: Callable[[Any], Any]


class _Method:
    def __init__(self, describe: Callable[..., Any]) -> None:
        self._describe, self.__doc__ = describe, describe.__doc__

    def _bind(self, handle: Blocking | Async | None) -> Any:
        if handle is None:
            return self

        @wraps(self._describe.__get__(handle))
        def call(*args: Any, **kwargs: Any) -> Any:
            return handle._drive(self._describe(handle, *args, **kwargs))

        return call


class one[**P, T](_Method):
    """Returns a result, or an awaitable of it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        super().__init__(describe)

    @overload
    def __get__(self, handle: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, handle: Async, owner: type) -> Callable[P, Awaitable[T]]: ...
    def __get__(self, handle: Any, owner: type) -> Any:
        return self._bind(handle)


class many[**P, T](_Method):
    """Returns an iterator, or an async one."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Pages[T] | Stream[T]]) -> None:
        super().__init__(describe)

    @overload
    def __get__(self, handle: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, handle: Async, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, handle: Any, owner: type) -> Any:
        return self._bind(handle)


class recorded[**P](_Method):
    """Returns a context manager, or an async one."""

    def __init__(self, describe: Callable[Concatenate[Any, P], RecordStart]) -> None:
        super().__init__(describe)

    @overload
    def __get__(self, handle: Blocking, owner: type) -> Callable[P, Recording]: ...
    @overload
    def __get__(self, handle: Async, owner: type) -> Callable[P, AsyncRecording]: ...
    def __get__(self, handle: Any, owner: type) -> Any:
        return self._bind(handle)
