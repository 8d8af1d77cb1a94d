"""The handlers of AdminService. Each returns or yields the fields of its response."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from threadkeep.api.handlers import to_proto
from threadkeep.api.handlers.call import MOST_THREADS, Call
from threadkeep.api.handlers.mapping import Fields
from threadkeep.errors import invalid
from threadkeep.service import Admin, Selection, Whose
from threadkeep.v1 import admin_service_pb2 as proto

_GROUPS = {
    proto.USAGE_GROUP_APP: "app",
    proto.USAGE_GROUP_USER: "user_id",
    proto.USAGE_GROUP_DAY: "day",
}
_MOST_VOTES = 200


async def list_all_threads(call: Call) -> Fields:
    threads, token = await _admin(call).list_threads(
        _whose(call),
        Selection(call.status()),
        call.page_size(MOST_THREADS),
        call.request.page_token,
    )
    listed = [
        {"app": app, "user_id": user_id, "thread": to_proto.listed_thread(thread, call.caller)}
        for app, user_id, thread, _ in threads
    ]
    return {"threads": listed, "next_page_token": token}


async def list_live_runs(call: Call) -> Fields:
    size, token = call.page_size(), call.request.page_token
    threads, token = await _admin(call).list_live_runs(_whose(call), size, token)
    runs = [to_proto.live_run(each.key, each.listed.thread) for each in threads]
    return {"runs": runs, "next_page_token": token}


async def list_feedback(call: Call) -> Fields:
    size, token = call.page_size(_MOST_VOTES), call.request.page_token
    votes, token = await _admin(call).list_feedback(_whose(call), call.request.rating, size, token)
    listed = [
        {"app": app, "user_id": user_id, "feedback": to_proto.feedback(vote)}
        | {"thread_id": vote.thread_id, "run_id": vote.run_id, "message_id": vote.message_id}
        for app, user_id, vote, _ in votes
        if vote
    ]
    return {"feedback": listed, "next_page_token": token}


async def get_usage(call: Call) -> Fields:
    admin, request = _admin(call), call.request
    if not _GROUPS.keys() >= set(request.group_by):
        raise invalid("group_by", "not a value of UsageGroup")
    by = [_GROUPS[each] for each in request.group_by or _GROUPS]
    rows, token, total = await admin.get_usage(
        _whose(call), request.first_day, request.last_day, by, call.page_size(), request.page_token
    )
    return {
        "rows": [group | usage._asdict() for group, usage in rows],
        "next_page_token": token,
        "total": total and total._asdict(),
    }


async def export_user(call: Call) -> AsyncGenerator[Fields]:
    admin = _admin(call)
    async with aclosing(admin.export_user(call.caller.app, call.required("user_id"))) as parts:
        async for part in parts:
            yield part._asdict()


async def import_thread(call: Call) -> Fields:
    admin, request = _admin(call), call.request
    is_new = await admin.import_thread(
        request.app, request.user_id, request.header, request.lines, call.count("offset")
    )
    return {"skipped": not is_new}


async def erase_user(call: Call) -> Fields:
    admin, token = _admin(call), call.request.page_token
    ids, count, token = await admin.erase_user(call.caller.app, call.required("user_id"), token)
    return {"agent_thread_ids": ids, "thread_count": count, "next_page_token": token}


def _admin(call: Call) -> Admin:
    return call.service.admin_for(call.caller)


def _whose(call: Call) -> Whose:
    return Whose(call.request.app, call.request.user_id)
