"""A queued message runs with the headers that it came with, or not at all."""

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import shows
from tests.support.remains import tables_with
from tests.support.waiting import until

OLD, NEW = "an old key that only these tests use", "a new key that only these tests use"


@pytest.fixture
def queued_elsewhere(host, agent):
    """Queue a message on one instance, behind a run on another, and let that run end."""

    async def queue(sender_keys=(), owner_keys=()):
        owner, other = [
            await host(forward_header=["x-token"], seal_key=keys)
            for keys in (owner_keys, sender_keys)
        ]
        _, call = await mid_text(owner, agent)
        other.headers = {"x-token": "token-marker"}
        await other.enqueue("Q1")
        await owner.EditItem(item_id="Q1", text="edited")
        assert "headers" not in str(await other.ListQueue())
        assert not await tables_with(b"token-marker", owner.core.database)
        await call.finish(ev.end("a"))
        return owner

    return queue


async def test_with_a_seal_key_any_instance_sends_them(queued_elsewhere, agent):
    await shows(await queued_elsewhere([OLD], [NEW, OLD]), "U1", "partial", "edited", "re: edited")
    assert agent.headers[-1]["x-token"] == "token-marker"
    assert "threadkeep.headers" not in agent.inputs[-1]


@pytest.mark.parametrize("keys", [(), ([OLD], [NEW])], ids=["no key", "another key"])
async def test_without_it_the_item_is_held_until_it_is_sent_with_new_ones(
    queued_elsewhere, agent, keys
):
    owner = await queued_elsewhere(*keys)

    async def reason():
        return (await owner.ListQueue()).held_reason

    assert "x-token" in await until(reason)
    await owner.SendNow(item_id="Q1")
    assert (await owner.queue(), len(agent.inputs)) == (["edited"], 1)
    owner.headers = {"x-token": "fresh"}
    await owner.SendNow(item_id="Q1")
    await shows(owner, "U1", "partial", "edited", "re: edited")
    assert (agent.headers[-1]["x-token"], await reason()) == ("fresh", "")


async def test_an_interrupt_through_another_instance_needs_no_key(host, agent):
    owner, other = [await host(forward_header=["x-token"]) for _ in range(2)]
    await mid_text(owner, agent)
    other.headers = {"x-token": "mine"}
    assert ev.said(await other.say("U2", if_busy="interrupt")) == "re: U2"
    assert agent.headers[-1]["x-token"] == "mine"
