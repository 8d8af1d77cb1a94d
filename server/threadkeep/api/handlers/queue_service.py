"""The handlers of QueueService. Each returns the fields of its response."""

from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.mapping import Fields


async def enqueue(call: Call) -> Fields:
    done = await call.service.enqueue(await call.run_request("enqueue", call.request.request_id))
    item = call.items([done.queued])[0] if done.queued else {"id": done.item_id}
    return {"item": item, "sent": done.is_sent}


async def list_queue(call: Call) -> Fields:
    thread, queued = await call.service.list_queue(call.caller, call.key)
    is_held = thread.phase == "held"
    reason = thread.queue.obstacle if is_held else ""
    return {"items": call.items(queued), "held": is_held, "held_reason": reason}


async def edit_item(call: Call) -> Fields:
    item_id, request_id = call.required("item_id"), call.request.request_id
    edit = call.request.text or await call.run_request("reject", item_id)
    await call.service.check_quota(call.caller, call.key)
    queued = await call.service.edit_item(call.caller, call.key, item_id, edit, request_id)
    return {"item": call.items([queued])[0] if queued else {"id": item_id}}


async def move_item(call: Call) -> Fields:
    item_id, index = call.required("item_id"), call.count("index")
    await call.service.move_item(call.key, item_id, index, call.request.request_id)
    return {}


async def remove_item(call: Call) -> Fields:
    await call.service.remove_item(call.key, call.required("item_id"), call.request.request_id)
    return {}


async def send_now(call: Call) -> Fields:
    await call.service.send_now(
        call.caller, call.key, call.required("item_id"), call.request.request_id
    )
    return {}
