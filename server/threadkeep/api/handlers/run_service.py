"""The handlers of RunService. Each returns or yields the fields of its response."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from threadkeep.agui.log import Entry
from threadkeep.api.handlers import to_proto
from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.mapping import Fields
from threadkeep.errors import invalid
from threadkeep.model.cursor import Cursor
from threadkeep.service import IfBusy, Queued, RunRequest
from threadkeep.v1 import run_service_pb2 as proto

_IF_BUSY: dict[int, IfBusy] = {
    proto.IF_BUSY_UNSPECIFIED: "reject",
    proto.IF_BUSY_REJECT: "reject",
    proto.IF_BUSY_ENQUEUE: "enqueue",
    proto.IF_BUSY_INTERRUPT: "interrupt",
}
_BEHIND: dict[int, str] = {
    proto.BEHIND_UNSPECIFIED: "append",
    proto.BEHIND_APPEND: "append",
    proto.BEHIND_BRANCH: "branch",
}


async def request_of(call: Call) -> RunRequest:
    if call.request.if_busy not in _IF_BUSY:
        raise invalid("if_busy", "not a value of IfBusy")
    request = await call.run_request(_IF_BUSY[call.request.if_busy], call.request.request_id)
    request = request.approving(call.optional("approve"))
    return request.when_behind(_BEHIND.get(call.request.behind, ""))


async def run(call: Call) -> AsyncGenerator[Fields]:
    request = await request_of(call)
    cursor = Cursor.parse(call.request.cursor)
    view = call.view(follow=True, lifecycle=False, metadata=False)
    async with aclosing(await call.service.run(request, view, cursor)) as frames:
        async for frame in frames:
            if frame.item_id:
                yield {"item_id": frame.item_id}
            for response in to_proto.responses(frame):
                yield response


async def cancel_run(call: Call) -> Fields:
    request = call.request
    return {"run_id": await call.service.stop(call.key, request.run_id, request.request_id)}


async def get_run(call: Call) -> Fields:
    request = call.request
    found = await call.service.get_run(
        call.key, request.run_id, call.caller.policy, wait=request.wait
    )
    if isinstance(found, Queued):
        run = {"run_id": found.item.id, "status": to_proto.status_name("queued")}
        return {"run": run, "item": call.items([found])[0]}
    return {"run": to_proto.run(found.run)} | to_proto.answer(found.answer)


async def list_runs(call: Call) -> Fields:
    runs, token = await call.service.list_runs(
        call.key, call.page_size(), call.request.page_token, call.caller.policy
    )
    return {"runs": [to_proto.run(each) for each in runs], "next_page_token": token}


async def list_run_events(call: Call) -> Fields:
    entries, token = await call.service.list_run_events(
        call.key,
        call.required("run_id"),
        call.page_size(),
        call.request.page_token,
        call.caller.policy,
    )
    shown = [Entry(each.position, each.time, call.with_urls(each.event)) for each in entries]
    return {"entries": [to_proto.entry(each) for each in shown], "next_page_token": token}
