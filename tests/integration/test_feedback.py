"""Votes, and getting the one message that a vote is on."""

import asyncio

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused


async def votes(keep):
    listed = (await keep.ListMessages()).messages
    return {
        m.message.id: (m.feedback.rating, m.feedback.comment) for m in listed if m.feedback.rating
    }


async def test_ten_votes_at_once_on_two_instances_are_all_kept(host):
    pair = await host(), await host()
    names = [f"U{n}" for n in range(10)]
    await pair[0].AddMessages(messages=[{"message": ev.user(name)} for name in names])
    await asyncio.gather(
        *(pair[n % 2].SetFeedback(message_id=name, rating=1) for n, name in enumerate(names))
    )
    assert await votes(pair[0]) == dict.fromkeys(names, (1, ""))


async def test_a_vote_is_replaced_listed_taken_back_and_deleted(keep, agent):
    _, call = await mid_text(keep, agent, runId="r1")
    await keep.SetFeedback(message_id="a", rating=1, request_id="first")
    await keep.SetFeedback(message_id="a", rating=-1, comment="Wrong")
    await keep.SetFeedback(message_id="a", rating=1, request_id="first")
    await call.finish(ev.end("a"))
    await keep.SetFeedback(message_id="U1", rating=1)
    assert await votes(keep) == {"U1": (1, ""), "a": (-1, "Wrong")}
    assert (await keep.GetMessage(message_id="a")).message.feedback.comment == "Wrong"

    first = await keep.ListFeedback(page_size=1)
    [older] = (await keep.ListFeedback(page_token=first.next_page_token)).feedback
    assert first.feedback[0].message_id == "U1"
    assert (older.user_id, older.thread_id, older.run_id) == ("anonymous", "t", "r1")
    assert list((await keep.ListFeedback(rating=-1, app="default")).feedback) == [older]
    assert not (await keep.ListFeedback(user_id="bob")).feedback

    await keep.SetFeedback(message_id="U1", rating=0)
    assert await votes(keep) == {"a": (-1, "Wrong")}
    await keep.DeleteThread()
    assert not (await keep.ListFeedback()).feedback


async def test_bad_votes_are_refused(keep):
    await keep.say("U1")
    for reason, fields in [
        ("INVALID_ARGUMENT", {"rating": 5}),
        ("INVALID_ARGUMENT", {"comment": "But no rating"}),
        ("LIMIT_EXCEEDED", {"rating": 1, "comment": "x" * 9000}),
        ("MESSAGE_NOT_FOUND", {"rating": 1, "message_id": "other"}),
        ("MESSAGE_NOT_FOUND", {"rating": 1, "user_id": "bob"}),
    ]:
        with refused(reason):
            await keep.SetFeedback(**{"message_id": "U1"} | fields)


async def test_a_message_comes_whole_and_from_the_current_branch_first(keep, agent):
    long = "x" * 3_500_000
    await keep.say(ev.user("U1", long), runId="r1")
    await keep.say(ev.user("U1", "edited"), runId="r2")
    assert (await keep.GetMessage(message_id="U1")).message.message.content == "edited"
    old = (await keep.GetMessage(message_id="answer-r1")).message
    assert (old.rolled_back, old.run_id, old.message.content) == (True, "r1", f"re: {long}")
    await keep.SwitchBranch(run_id="r1")
    assert (await keep.GetMessage(message_id="U1")).message.message.content == long
