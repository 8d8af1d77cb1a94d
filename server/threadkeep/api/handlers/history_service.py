"""The handlers of HistoryService. Each returns or yields the fields of its response."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace

from threadkeep.api.handlers import mapping, to_proto
from threadkeep.api.handlers.call import MOST_THREADS, Call
from threadkeep.api.handlers.mapping import Fields
from threadkeep.errors import invalid
from threadkeep.model.cursor import Cursor
from threadkeep.model.thread import Thread
from threadkeep.service import Amendment, Frame, Given, How, Moved, Selection, Update

# With the longest paths, this many still fit one response.
_MOST_FILES = 2500


async def snapshot(call: Call) -> AsyncGenerator[Fields]:
    view = call.view(limit=call.count("limit"), before=call.request.before)
    cursor = Cursor.parse(call.request.cursor)
    if cursor and view.options.before:
        raise invalid("before", "cannot be combined with a cursor")
    async with aclosing(call.service.snapshot(call.key, view, cursor)) as frames:
        async for frame in frames:
            for response in to_proto.responses(frame):
                yield response


async def watch_thread(call: Call) -> AsyncGenerator[Fields]:
    view = call.view(follow=True, limit=call.count("limit"))
    cursor, expires_at = Cursor.parse(call.request.cursor), call.caller.expires_at
    async with aclosing(call.service.watch(call.key, view, cursor, expires_at)) as updates:
        async for update in updates:
            for response in _told(call, update):
                yield response


def _told(call: Call, update: Frame | Update) -> Iterable[Fields]:
    if isinstance(update, Frame):
        return to_proto.responses(update) if update.events else [{}]
    queue = None if update.queue is None else {"items": call.items(update.queue)}
    return [
        {"thread": to_proto.thread(call.key.thread_id, update.thread, call.caller), "queue": queue}
    ]


async def list_messages(call: Call) -> Fields:
    key, view, service = call.key, call.view(), call.service
    messages, runs, token = await service.list_messages(
        key,
        call.page_size(),
        call.request.page_token,
        view,
        branch_only=call.request.current_branch_only,
    )
    messages = [
        replace(each, message=await service.with_attachments(key, view, each.message))
        for each in messages
    ]
    return {
        "messages": [to_proto.message(each, key.app) for each in messages],
        "runs": [to_proto.run(each) for each in runs],
        "next_page_token": token,
    }


async def get_message(call: Call) -> Fields:
    key, view, service = call.key, call.view(), call.service
    found = await service.get_message(key, call.required("message_id"), view.policy)
    found = replace(found, message=await service.with_attachments(key, view, found.message))
    return {"message": to_proto.message(found, key.app, is_whole=True)}


async def add_messages(call: Call) -> Fields:
    request = call.request
    given = [
        Given(
            mapping.to_json(each.message, f"messages[{at}]"),
            each.author,
            each.create_time.seconds * 1000 + each.create_time.nanos // 1_000_000
            if each.HasField("create_time")
            else None,
        )
        for at, each in enumerate(request.messages)
    ]
    thread, count = await call.service.add_messages(
        call.caller, call.key, given, request.title, request.request_id
    )
    return _described(call, thread) | {"added_count": count}


async def set_feedback(call: Call) -> Fields:
    await call.service.set_feedback(
        call.key,
        call.caller.policy,
        message_id=call.required("message_id"),
        rating=call.request.rating,
        comment=call.request.comment,
        request_id=call.request.request_id,
    )
    return {}


async def get_caller(call: Call) -> Fields:
    return {"app": call.caller.app, "user_id": call.caller.user_id}


async def list_threads(call: Call) -> Fields:
    size, token = call.page_size(MOST_THREADS), call.request.page_token
    query, is_archived, caller = call.request.query.strip(), call.optional("archived"), call.caller
    metadata = call.json_object("metadata_json") or {}
    selection = Selection(call.status(), metadata, is_archived if query else bool(is_archived))
    if query:
        found, token = await call.service.search(caller, query, selection, size, token)
        threads = [to_proto.listed_thread(t, caller) | {"match": m._asdict()} for t, m in found]
    else:
        listed, token = await call.service.list_threads(caller, selection, size, token)
        threads = [to_proto.listed_thread(each, caller) for each in listed]
    return {"threads": threads, "next_page_token": token}


async def watch_threads(call: Call) -> AsyncGenerator[Fields]:
    caller = call.caller
    async with aclosing(
        call.service.watch_threads(caller, call.page_size(MOST_THREADS))
    ) as updates:
        async for threads, deleted, token in updates:
            yield {
                "fresh": token is not None,
                "threads": [to_proto.listed_thread(each, caller) for each in threads],
                "deleted_thread_ids": deleted,
                "next_page_token": token,
            }


async def get_thread(call: Call) -> Fields:
    return _described(call, await call.service.get_thread(call.key))


async def update_thread(call: Call) -> Fields:
    key, request = call.key, call.request
    amendment = Amendment(
        title=call.optional("title"),
        is_archived=call.optional("archived"),
        metadata=call.json_object("metadata_json"),
        private_metadata=call.json_object("private_metadata_json"),
        merges=request.merge,
        creates=request.create,
    )
    if request.create:
        await call.service.check_creation(call.caller, key)
    thread = await call.service.update_thread(
        key, call.caller.policy, amendment, request.request_id
    )
    return _described(call, thread)


async def delete_thread(call: Call) -> Fields:
    ids = await call.service.delete_thread(call.key, call.request.request_id)
    return {"agent_thread_ids": ids}


async def rollback(call: Call) -> Fields:
    key, message_id = call.key, call.required("message_id")
    return _moved(call, await call.service.rollback(key, message_id, _how(call)))


async def cancel_rollback(call: Call) -> Fields:
    return _moved(call, await call.service.cancel_rollback(call.key, _how(call)))


async def switch_branch(call: Call) -> Fields:
    field = call.request.WhichOneof("through") or "run_id"
    through = {field: call.required(field)}
    return _moved(call, await call.service.switch_branch(call.key, _how(call), **through))


def _how(call: Call) -> How:
    request = call.request
    return How(request.request_id, request.preview, request.force, request.preview_token)


def _moved(call: Call, moved: Moved) -> Fields:
    file_changes = sorted(moved.file_changes, key=lambda each: not each.is_conflict)[:_MOST_FILES]
    files = [to_proto.file_change(each, is_preview=call.request.preview) for each in file_changes]
    listed = {"files": files, "file_count": len(moved.file_changes)}
    return _described(call, moved.thread) | listed | {"preview_token": moved.preview_token}


def _described(call: Call, thread: Thread) -> Fields:
    return {"thread": to_proto.thread(call.key.thread_id, thread, call.caller)}
