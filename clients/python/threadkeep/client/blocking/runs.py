# Generated from ../aio/runs.py by `make generate`. Do not edit.
"""The stream of one run."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Self

from threadkeep.client.connections import Connection, Started
from threadkeep.client.values import RunResult, run_failed
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.run_service_pb2 import GetRunRequest, RunRequest


class RunStream(Started):
    """A run that has been asked for, and that goes on whether or not you read it.

    Iterate it for its events, or use `text` or `wait`. If it fails, iteration raises `RunFailed`.
    """

    def __init__(
        self,
        connection: Connection,
        request: RunRequest,
        on_restart: Callable[[], object] | None,
    ) -> None:
        super().__init__(connection, request)
        self._connection, self._request, self._on_restart = connection, request, on_restart
        self._events: Generator[Event] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._events = self._events or events_of(self._responses(), self._on_restart)
        return next(self._events)

    def text(self) -> Iterator[str]:
        """Yield the answer's text as it comes, with no repeat. Raises `RunFailed` if it fails."""
        told, speakers, last = list[str](), set[str](), ""
        with closing(self._responses()) as responses:
            for response in responses:
                if response.fresh:  # What follows may not fit on. The stored answer says what does.
                    break
                for event in response.events:
                    if _opens_answer(event):
                        speakers.add(event.text_message_start.message_id)
                    elif (said := event.text_message_content).message_id in speakers and said.delta:
                        gap = "\n\n" if last not in ("", said.message_id) else ""
                        told.append(gap + said.delta)
                        last = said.message_id
                        yield told[-1]
        result, so_far = self.wait(), "".join(told)
        if result.text.startswith(so_far) and (rest := result.text[len(so_far) :]):
            yield rest
        result.raise_if_failed()

    def wait(self) -> RunResult:
        """Wait for the ending, whatever it is, and stop reading the stream."""
        first, request = self._first_response(), self._request
        self.close()
        # A message that is sent again joins the run that it had.
        started = (event.run_started.run_id for event in first.events)
        run_id = first.item_id or next(started, "") or request.input.run_id or request.request_id
        ask = GetRunRequest(thread_id=request.thread_id, app=request.app, user_id=request.user_id)
        ask.run_id, ask.wait = run_id, True
        return RunResult.of(self._connection.call(ask))

    def close(self) -> None:
        """Stop reading. The run goes on."""
        self._first_response()
        self._rest.close()

    def _responses(self) -> Generator[Any]:
        yield self._first_response()
        with closing(self._rest):
            yield from self._rest


def events_of(
    responses: Generator[Any], on_restart: Callable[[], object] | None
) -> Generator[Event]:
    last = None
    with closing(responses):
        for response in responses:
            if response.fresh and last is not None and on_restart:
                on_restart()
            for last in response.events:
                yield last
    if last is not None and last.HasField("run_error"):
        raise run_failed(last.run_error.code, last.run_error.message)


def _opens_answer(event: Event) -> bool:
    is_start = event.HasField("text_message_start") and not event.subagent_run_id
    return is_start and event.text_message_start.role in ("", "assistant")
