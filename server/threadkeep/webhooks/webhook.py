"""A stored webhook has only ids. Its text is read when it is sent, so a deletion leaves none."""

import msgspec

from threadkeep import clock
from threadkeep.agui import codec
from threadkeep.agui.events import Json, pick
from threadkeep.agui.transcript import Piece
from threadkeep.model.answer import Answer
from threadkeep.model.facts import Fact, FeedbackSet, QueueHeld, RunEnded, ThreadDeleted
from threadkeep.model.keys import ThreadKey
from threadkeep.model.summary import Summary
from threadkeep.model.thread import Thread
from threadkeep.store.feedback import Votes
from threadkeep.threads.threads import Threads

RUN_ENDED, QUEUE_HELD = "run.ended", "queue.held"
FEEDBACK_SET, THREAD_DELETED = "feedback.set", "thread.deleted"

# Each of the text and the questions. Web frameworks commonly take bodies of 100 KB.
_MOST_BYTES = 32 * 1024
_ERROR_LENGTH = 1000


class Webhook(msgspec.Struct, frozen=True):
    type: str
    time: int
    data: dict[str, Json]
    epoch: str
    # The run that has ended.
    number: int = 0

    @classmethod
    def of(cls, key: ThreadKey, thread: Thread, fact: Fact) -> Webhook | None:
        """None for a fact that no receiver is told of."""

        def made(kind: str, time: int, data: dict[str, Json], number: int = 0) -> Webhook:
            names = {"app": key.app, "userId": key.user_id, "threadId": key.thread_id}
            return cls(kind, time, names | data, thread.epoch, number)

        match fact:
            case RunEnded():
                data = {"runId": fact.run_id, "status": fact.status}
                return made(RUN_ENDED, fact.ended_at, data, fact.number)
            case QueueHeld():
                return made(QUEUE_HELD, thread.changed_at, _of_queue(thread))
            case FeedbackSet(vote):
                ids = {"runId": vote.run_id, "messageId": vote.message_id}
                return made(FEEDBACK_SET, vote.time, ids | {"rating": vote.rating})
            case ThreadDeleted(is_user_erased=False):
                memories = {"agentThreadIds": thread.former_memories}
                return made(THREAD_DELETED, thread.changed_at, memories)
        return None

    @property
    def key(self) -> ThreadKey:
        return ThreadKey.of(self.data["app"], self.data["userId"], self.data["threadId"])

    def body(self, text: dict[str, Json]) -> bytes:
        timestamp = clock.iso(self.time)
        return codec.encode({"type": self.type, "timestamp": timestamp, "data": self.data | text})


class Bodies:
    def __init__(self, threads: Threads, votes: Votes) -> None:
        self._threads, self._votes = threads, votes

    async def read(self, webhook: Webhook) -> bytes | None:
        """None if its thread has been deleted."""
        if webhook.type == THREAD_DELETED:
            return webhook.body({})
        reading = await self._threads.read(webhook.key)
        text: dict[str, Json] = {}
        if not reading.thread.exists or webhook.epoch not in ("", reading.thread.epoch):
            return None
        if webhook.type == RUN_ENDED:
            [piece] = await reading.pieces([webhook.number])
            [summary] = await reading.summaries([webhook.number])
            text = of_run(piece, summary)
        elif webhook.type == FEEDBACK_SET:
            name = webhook.data["messageId"]
            vote = (await self._votes.on(reading.key, [name])).get(name)
            text = {"comment": vote.comment if vote and vote.time == webhook.time else ""}
        return None if webhook.epoch and await reading.was_deleted() else webhook.body(text)


def of_run(piece: Piece, summary: Summary) -> dict[str, Json]:
    answer, ending = Answer.of(piece, summary.standing, _MOST_BYTES), summary.ending or {}
    asked = {
        "interrupts": answer.interrupts,
        "pendingToolCalls": answer.pending_calls,
        "questions": answer.questions,
    }
    is_too_large = len(codec.encode(asked)) > _MOST_BYTES
    data = (dict.fromkeys(asked, ()) if is_too_large else asked) | {
        "text": answer.text,
        "truncated": answer.is_truncated or is_too_large,
        "messageId": answer.message_id or None,
        "usage": ending.get("usage", ()),
    }
    if ending.get("type") != "RUN_ERROR":
        return data
    return data | {"error": pick(ending, "code") | {"message": ending["message"][:_ERROR_LENGTH]}}


def _of_queue(thread: Thread) -> dict[str, Json]:
    standing, queue = thread.standing, thread.queue
    return {
        "runId": standing and standing.run_id,
        "status": standing and standing.status,
        "itemId": queue.next_item.id,
        "queueLength": len(queue.items),
        "reason": queue.obstacle,
    }
