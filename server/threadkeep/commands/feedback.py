"""Sets the vote on a message."""

from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.auth.policy import Policy
from threadkeep.errors import invalid
from threadkeep.model.facts import FeedbackSet
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.runs.feeds import Feeds
from threadkeep.store.records import Change
from threadkeep.threads.messages import find_message
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


async def set_feedback(
    threads: Threads,
    feeds: Feeds,
    key: ThreadKey,
    policy: Policy,
    *,
    message_id: str,
    rating: int,
    comment: str,
    request_id: str,
) -> None:
    if rating not in (1, -1, 0):
        raise invalid("rating", "expected 1, -1 or 0")
    if comment and not rating:
        raise invalid("comment", "a comment needs a rating of 1 or -1")
    if len(comment.encode()) > limits.COMMENT_BYTES:
        raise limits.exceeded("comment", limits.COMMENT_BYTES)

    async def decide(reading: Reading) -> Change:
        number, _ = await find_message(reading, await feeds.peek(reading), message_id, policy)
        standing = await reading.standing(number)
        assert standing
        vote = Vote(key.thread_id, standing.run_id, message_id, rating, comment, clock.now())
        thread = replace(reading.thread, has_feedback=True)
        return Change(key, thread, votes=[vote], facts=[FeedbackSet(vote)])

    await threads.change(key, decide, receipt("feedback", request_id))
