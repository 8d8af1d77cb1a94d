"""The handlers of QueueService. Each returns the fields of its response."""

from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.mapping import Fields


async def enqueue(call: Call) -> Fields:
    request = call.run_request("enqueue", call.request.request_id)
    sent = await call.service.sending.send(request)
    if sent.started:
        sent.started[1].close()
        return {"item": {"id": sent.run_id}, "sent": True}
    if sent.queued:
        return {"item": call.items([sent.queued[1]])[0]}
    reading = await call.service.threads.read(call.key)
    queued = await call.service.queues.contents(reading, sent.run_id)
    return {
        "item": call.items(queued)[0] if queued else {"id": sent.run_id},
        "sent": await reading.find_run(sent.run_id) is not None,
    }


async def list_queue(call: Call) -> Fields:
    reading, queued = await call.service.queues.read(call.key)
    return {"items": call.items(queued), "held": reading.thread.is_held}


async def edit_item(call: Call) -> Fields:
    item_id, queues = call.required("item_id"), call.service.queues
    edit = call.request.text or call.run_request("reject", item_id)
    queued = await queues.edit(call.key, item_id, edit, call.request.request_id)
    return {"item": call.items([queued])[0] if queued else {"id": item_id}}


async def move_item(call: Call) -> Fields:
    item_id, index = call.required("item_id"), call.count("index")
    await call.service.queues.move(call.key, item_id, index, call.request.request_id)
    return {}


async def remove_item(call: Call) -> Fields:
    await call.service.queues.remove(call.key, call.required("item_id"), call.request.request_id)
    return {}


async def send_now(call: Call) -> Fields:
    await call.service.queues.send_now(
        call.caller, call.key, call.required("item_id"), call.request.request_id
    )
    return {}
