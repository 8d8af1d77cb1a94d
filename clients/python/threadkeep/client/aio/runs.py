"""The stream of one run."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, Self

from threadkeep.client.connections import AsyncConnection, AsyncStarted
from threadkeep.client.values import RunResult, run_failed
from threadkeep.v1.events_pb2 import Event
from threadkeep.v1.run_service_pb2 import GetRunRequest, RunRequest


class AsyncRunStream(AsyncStarted):
    """A run that has been asked for, and that goes on whether or not you read it.

    Iterate it for its events, or use `text` or `wait`. If it fails, iteration raises `RunFailed`.
    """

    def __init__(
        self,
        connection: AsyncConnection,
        request: RunRequest,
        on_restart: Callable[[], object] | None,
    ) -> None:
        super().__init__(connection, request)
        self._connection, self._request, self._on_restart = connection, request, on_restart
        self._events: AsyncGenerator[Event] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        self._events = self._events or events_of(self._responses(), self._on_restart)
        return await anext(self._events)

    async def text(self) -> AsyncIterator[str]:
        """Yield the answer's text as it comes, with no repeat. Raises `RunFailed` if it fails."""
        told, speakers, last = list[str](), set[str](), ""
        async with aclosing(self._responses()) as responses:
            async for response in responses:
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
        result, so_far = await self.wait(), "".join(told)
        if result.text.startswith(so_far) and (rest := result.text[len(so_far) :]):
            yield rest
        result.raise_if_failed()

    async def wait(self) -> RunResult:
        """Wait for the ending, whatever it is, and stop reading the stream."""
        first, request = await self._first_response(), self._request
        await self.aclose()
        # A message that is sent again joins the run that it had.
        started = (event.run_started.run_id for event in first.events)
        run_id = first.item_id or next(started, "") or request.input.run_id or request.request_id
        ask = GetRunRequest(thread_id=request.thread_id, app=request.app, user_id=request.user_id)
        ask.run_id, ask.wait = run_id, True
        return RunResult.of(await self._connection.call(ask))

    async def aclose(self) -> None:
        """Stop reading. The run goes on."""
        await self._first_response()
        await self._rest.aclose()

    async def _responses(self) -> AsyncGenerator[Any]:
        yield await self._first_response()
        async with aclosing(self._rest):
            async for response in self._rest:
                yield response


async def events_of(
    responses: AsyncGenerator[Any], on_restart: Callable[[], object] | None
) -> AsyncGenerator[Event]:
    last = None
    async with aclosing(responses):
        async for response in responses:
            if response.fresh and last is not None and on_restart:
                on_restart()
            for last in response.events:
                yield last
    if last is not None and last.HasField("run_error"):
        raise run_failed(last.run_error.code, last.run_error.message)


def _opens_answer(event: Event) -> bool:
    is_start = event.HasField("text_message_start") and not event.subagent_run_id
    return is_start and event.text_message_start.role in ("", "assistant")
