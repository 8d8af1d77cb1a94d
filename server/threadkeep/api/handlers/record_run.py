"""The handler of `RecordRun`, which reads requests for as long as it yields responses."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from threadkeep.api.handlers import mapping, run_service, to_proto
from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.decoding import Encoded, decode
from threadkeep.api.handlers.mapping import Fields
from threadkeep.errors import Error, internal_errors, invalid, only_for_backends
from threadkeep.service import End, Ended, Inflow, Notice, Push, Service, Started
from threadkeep.tasks import Tasks
from threadkeep.v1 import messages_pb2
from threadkeep.v1.run_service_pb2 import IF_BUSY_ENQUEUE, RecordRunRequest

NAME, TICKET = "RecordRun", "threadkeep-ticket"

# Gives the next request, or None once there are no more.
Read = Callable[[], Awaitable[bytes | None]]

_PING_SECONDS = 1


async def record_run(
    service: Service, headers: Mapping[str, str], read: Read, base_url: str
) -> AsyncGenerator[Fields]:
    tasks = Tasks()
    with internal_errors(NAME), closing(Inflow()) as inflow:
        first = None
        with service.handling(NAME, headers):
            if TICKET in headers:
                work = service.resume_recording(service.check_ticket(headers[TICKET]), inflow)
            else:
                call, first = await _opening(service, headers, read, base_url)
                work = _start(call, inflow)
        try:
            working = tasks.start(work, NAME)
            working.add_done_callback(lambda _: inflow.notices.shutdown())
            reading = tasks.spawn(_pass_on(first, read, inflow), NAME)
            yield {}
            with suppress(asyncio.QueueShutDown):
                while True:
                    for fields in _responses(await _next_notice(inflow)):
                        yield fields
            working.result()
            # A caller that is still sending would hear of a failed write, and not of the ending.
            inflow.close()
            await asyncio.wait([reading], timeout=_PING_SECONDS)
        finally:
            inflow.close()
            await tasks.finish()


async def _opening(
    service: Service, headers: Mapping[str, str], read: Read, base_url: str
) -> tuple[Call, Any]:
    with closing(await service.admit(headers)) as visit:
        if visit.user:
            raise only_for_backends("RecordRun")
        data = None
        with suppress(TimeoutError):
            data = await asyncio.wait_for(read(), service.settings.client_timeout)
        request: Any = await decode(Encoded(data or b""), RecordRunRequest)
        if not request.HasField("start"):
            raise invalid("start", f"expected in the first request, or else the metadata {TICKET}")
        if request.start.if_busy == IF_BUSY_ENQUEUE:
            raise invalid("if_busy", "a run that is recorded cannot wait in the queue")
        return Call.of(service, visit, request.start, headers, base_url), request


async def _start(call: Call, inflow: Inflow) -> None:
    start, service = call.request, call.service
    if not start.item_id:
        await service.record(await run_service.request_of(call), start.recorder_id, inflow)
    elif start.text or call.input:
        raise invalid("item_id", "cannot be set together with text or input")
    else:
        await service.record_item(call.key, start.item_id, start.recorder_id, inflow)


async def _pass_on(first: Any, read: Read, inflow: Inflow) -> None:
    try:
        if first:
            await inflow.push(_push(first))
        while (data := await read()) is not None:
            request: Any = await decode(Encoded(data), RecordRunRequest)
            if request.HasField("start"):
                raise invalid("start", "only the first request of a call with no ticket has one")
            await inflow.push(_push(request))
    except Error as error:
        await inflow.push(error)
    else:
        inflow.close()


def _push(request: Any) -> Push:
    end = End(request.end.error, request.end.stopped) if request.HasField("end") else None
    events = [mapping.event_to_json(event) for event in request.events]
    return Push(request.text, events, request.sse, request.caught_up, end)


async def _next_notice(inflow: Inflow) -> Notice | None:
    with suppress(TimeoutError):
        return await asyncio.wait_for(inflow.notices.get(), _PING_SECONDS)
    return None


def _responses(notice: Notice | None) -> Iterator[Fields]:
    if isinstance(notice, Started):
        yield from _started(notice)
    elif isinstance(notice, Ended):
        ending = notice.ending or {}
        ended = {"error_code": ending.get("code"), "error_message": ending.get("message")}
        yield {"ended": ended | {"status": notice.status and to_proto.status_name(notice.status)}}
    else:
        yield {notice: True} if notice else {}


def _started(notice: Started) -> Iterator[Fields]:
    started: Fields = {"ticket": notice.ticket, "run_id": notice.input["runId"]}
    kind, most = messages_pb2.RunAgentInput, to_proto.RESPONSE_BYTES
    run_input = kind(**mapping.to_fields(notice.input, kind.DESCRIPTOR))
    if run_input.ByteSize() <= most:
        started["input"] = run_input
    else:
        data = run_input.SerializeToString()
        for start in range(0, len(data), most):
            yield {
                "fragment": {"data": data[start : start + most], "last": start + most >= len(data)}
            }
    yield {"started": started}
