"""The service's results as the fields of responses, each of which fits a default gRPC client."""

from collections.abc import Iterator, Sequence

from threadkeep.agui import codec
from threadkeep.agui.events import Json, pick
from threadkeep.agui.log import Entry
from threadkeep.api.handlers.mapping import Fields, event_to_fields, to_fields
from threadkeep.model.answer import Answer
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.service import (
    PAGE_BYTES,
    Caller,
    FileChange,
    Frame,
    ListedMessage,
    ListedRun,
    ListedThread,
    Queued,
)
from threadkeep.v1 import events_pb2, messages_pb2

# A snapshot is divided at PAGE_BYTES, and this leaves room for its wrapping.
RESPONSE_BYTES = PAGE_BYTES + PAGE_BYTES // 6


def response(frame: Frame) -> Fields:
    """A frame that fits one response."""
    fields = {
        "events": [event_to_fields(codec.decode(event)) for event in frame.events],
        "cursor": str(frame.cursor or ""),
    }
    return fields | {"fresh": True} if frame.is_fresh else fields


def responses(frame: Frame) -> Iterator[Fields]:
    """A frame as one response, or as several if it is too large for that."""
    if sum(map(len, frame.events)) <= RESPONSE_BYTES:
        if frame.events:
            yield response(frame)
        return
    first: Fields = {"fresh": True} if frame.is_fresh else {}
    # Once some of the frame's events have been sent, the cursor before it no longer holds.
    between, last = {"cursor": ""}, {"cursor": str(frame.cursor or "")}
    for count, encoded in enumerate(frame.events, 1):
        event = event_to_fields(codec.decode(encoded))
        after = last if count == len(frame.events) else between
        if len(encoded) <= RESPONSE_BYTES:
            yield first | after | {"events": [event]}
        else:
            data = events_pb2.Event(**event).SerializeToString()
            for start in range(0, len(data), RESPONSE_BYTES):
                is_last = start + RESPONSE_BYTES >= len(data)
                fragment = {"data": data[start : start + RESPONSE_BYTES], "last": is_last}
                yield (after if is_last else {}) | first | {"fragment": fragment}
                first = {}
        first = {}


def thread(thread_id: str, record: Thread, caller: Caller) -> Fields:
    if not record.exists:
        return {"thread_id": thread_id}
    standing = record.standing
    return {
        "thread_id": thread_id,
        "title": record.title,
        "metadata_json": _json(record.metadata),
        "private_metadata_json": _json(caller.policy.private_metadata(record)),
        "archived": record.is_archived,
        "status": standing and status_name(standing.status),
        "head_run_id": standing and standing.run_id,
        "queue_length": len(record.queue.items),
        "queue_held": record.phase == "held",
        "queue_held_reason": record.queue.obstacle if record.phase == "held" else "",
        "can_cancel_rollback": bool(record.undo),
        "create_time": _time(record.created_at),
        "update_time": _time(record.updated_at),
    }


def listed_thread(listed: ListedThread, caller: Caller) -> Fields:
    if listed.thread:
        return thread(listed.thread_id, listed.thread, caller)
    return {"thread_id": listed.thread_id, "update_time": _time(listed.updated_at), "damaged": True}


def run(listed: ListedRun) -> Fields:
    summary, ending = listed.summary, listed.summary.ending or {}
    fields = {
        "run_id": summary.standing.run_id,
        "status": status_name(summary.standing.status),
        "parent_run_id": listed.parent_id,
        "sibling_run_ids": listed.siblings.ids,
        "sibling_count": listed.siblings.total,
        "sibling_index": listed.siblings.position,
        "rolled_back": not listed.is_on_branch,
        "imported": summary.imported,
        "omitted_messages": summary.omitted,
        "start_time": _time(summary.started_at),
        "end_time": _time(summary.ended_at) if ending else None,
        "usage": [
            to_fields(u, messages_pb2.TokenUsage.DESCRIPTOR) for u in ending.get("usage", [])
        ],
        "resume_json": _json(summary.resume) if _fits(summary.resume) else None,
    }
    if ending.get("type") == "RUN_ERROR":
        fields |= {"error_code": ending.get("code"), "error_message": ending["message"][:10_000]}
    return fields


def live_run(key: ThreadKey, record: Thread | None) -> Fields:
    fields: Fields = {"app": key.app, "user_id": key.user_id, "thread_id": key.thread_id}
    if not (record and record.standing):
        return fields
    return fields | {
        "run_id": record.standing.run_id,
        "start_time": _time(record.updated_at),
        "instance": record.owner,
        "stopping": record.stopping,
        "queue_length": len(record.queue.items),
    }


def answer(found: Answer) -> Fields:
    return {
        "text": found.text,
        "truncated": found.is_truncated,
        "message_id": found.message_id,
        "interrupts": [to_fields(i, messages_pb2.Interrupt.DESCRIPTOR) for i in found.interrupts],
        "pending_tool_calls": [
            to_fields(call, messages_pb2.ToolCall.DESCRIPTOR) for call in found.pending_calls
        ],
        "questions_json": [*map(codec.encode, found.questions)],
    }


def feedback(vote: Vote) -> Fields:
    return {"rating": vote.rating, "comment": vote.comment, "update_time": _time(vote.time)}


def message(listed: ListedMessage, app: str, *, is_whole: bool = False) -> Fields:
    fits, summary = is_whole or _fits(listed.message), listed.run.summary
    time, author = summary.messages.get(listed.message["id"], (summary.started_at, None))
    shown = listed.message if fits else pick(listed.message, "id", "role")
    return {
        "message": to_fields(shown, messages_pb2.Message.DESCRIPTOR),
        "run_id": listed.run.summary.standing.run_id,
        "rolled_back": not listed.run.is_on_branch,
        "truncated": not fits,
        "author": author or app,
        "create_time": _time(time),
        "feedback": listed.vote and feedback(listed.vote),
    }


def entry(stored: Entry) -> Fields:
    fields = {"position": stored.position, "time": _time(stored.time)}
    return fields | (
        {"event": event_to_fields(stored.event)} if _fits(stored.event) else {"truncated": True}
    )


def items(key: ThreadKey, queue: Sequence[Queued]) -> list[Fields]:
    listed = []
    for item, request, text, size in queue:
        fields: Fields = {"id": item.id, "create_time": _time(item.created_at), "text": text}
        if request is None:
            fields["truncated" if size else "damaged"] = True
        else:
            run_input = request | {"threadId": key.thread_id, "runId": item.id}
            fields["input"] = to_fields(run_input, messages_pb2.RunAgentInput.DESCRIPTOR)
        listed.append(fields)
    return listed


def file_change(change: FileChange, *, is_preview: bool) -> Fields:
    action = "DELETE" if not change.wanted else "MODIFY" if change.found else "CREATE"
    is_saved = change.is_conflict and change.is_applied and not is_preview
    return {
        "path": change.path,
        "action": f"FILE_ACTION_{action}",
        "conflict": change.is_conflict,
        "applied": change.is_applied,
        "saved_hash": change.found.hash if change.found and is_saved else "",
    }


def _fits(value: Json) -> bool:
    return len(codec.encode(value)) <= PAGE_BYTES


def status_name(status: str) -> str:
    return f"RUN_STATUS_{status.upper()}"


def _json(value: Json) -> bytes | None:
    return None if value is None else codec.encode(value)


def _time(milliseconds: int) -> Fields:
    return {"seconds": milliseconds // 1000, "nanos": milliseconds % 1000 * 1_000_000}
