"""`/agent/<app>/suggest` calls the agent, and stores nothing."""

import json

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import SseStream, refused
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until

PATH = "/agent/default/suggest"
RULES = {"id": "rules", "role": "system", "content": "Obey."}
CHAT = [
    RULES,
    ev.user("U1"),
    ev.caller("m", "c", name="refund"),
    ev.tool("c", "refunded"),
    ev.assistant("A1", "Done."),
    ev.user("ask"),
]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def suggest(keep, **body):
    return SseStream(await keep.post(PATH, {"messages": CHAT} | body))


async def test_it_shares_no_id_with_any_thread_and_keeps_the_client_s_messages(
    host, agent, oracle, tmp_path
):
    keep = await host(workspace=str(tmp_path / "workspace"))
    answer = ev.assistant("s", "Try this.")
    agent.script = lambda asked: ev.run(
        *ev.text("s", "Try"), ev.snapshot(*asked["messages"], answer)
    )
    for _ in range(2):
        result = await oracle.client().run(keep.url + PATH, *CHAT)
        assert result["messages"] == [*CHAT, answer]
    first, second = agent.inputs
    assert ev.contents(first["messages"]) == ev.contents(CHAT)
    assert len({"t", first["threadId"], second["threadId"]}) == 3
    assert len({*ev.ids(CHAT + first["messages"] + second["messages"])}) == 3 * len(CHAT)
    assert first["forwardedProps"]["threadkeep"]["workspace"] is None
    assert not (await keep.ListThreads()).threads


async def test_an_end_user_is_quoted_and_sees_and_writes_nothing_private(host, agent):
    keep = await host(**AUTH, private_state=["plan"])
    keep.headers = signed("ann")
    secret = {"id": "own", "role": "system", "content": "secret"}
    agent.plays(
        *ev.run(
            ev.state({"plan": "secret", "messages": [secret], "n": 1}),
            ev.set_state("/plan", "secret"),
            *ev.text("own", "secret", role="system"),
            ev.snapshot(secret, ev.assistant("s", "Try this.")),
        )
    )
    props = {"userId": "bob", "threadkeep": {"userId": "bob"}}
    stream = await suggest(keep, state={"plan": "gold", "n": 0}, forwardedProps=props)
    seen = json.dumps(await stream.rest())
    assert "Try this." in seen
    assert "secret" not in seen
    [asked] = agent.inputs
    assert [message["role"] for message in asked["messages"]] == ["user"] * 3
    assert all(word in agent.shown[1]["content"] for word in ("refund", "refunded", "Done."))
    assert asked["state"] == {"n": 0}
    assert "bob" not in json.dumps(asked)


async def test_it_answers_no_wait(keep, agent):
    resume = [{"interruptId": "i", "status": "resolved"}]
    for body in ({"resume": resume}, {"forwardedProps": {"command": {"goto": "refund"}}}):
        with refused("INVALID_ARGUMENT", 400, "side run"):
            await suggest(keep, **body)
    assert not agent.inputs


async def test_it_counts_as_a_run_until_its_caller_leaves(host, agent):
    keep = await host(**AUTH, max_user_runs=2)
    keep.headers = signed("ann")
    await mid_text(keep, agent)
    agent.by_hand()
    stream, call = await suggest(keep), await agent.next_call()
    with refused("TOO_MANY"):
        await suggest(keep)
    with refused("TOO_MANY"):
        await keep.say("U1", threadId="other")
    stream.drop()
    await until(call.hung_up.is_set)
    agent.plays(ev.STARTED)
    assert (await (await suggest(keep)).rest())[-1]["code"] == "AGENT_BROKE_OFF"
