"""End users see nothing private, by any path, and cannot write it."""

import json

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed

ANN, BACKEND = signed("ann", exp=2**32), bearer(SERVICE_KEY) | {"X-Threadkeep-User": "ann"}
RULES = {"id": "rules", "role": "system", "content": "hidden rules"}
RESTATED = {"type": "system", "content": "hidden rules", "id": "rules"}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
async def keep(host):
    hosted = await host(**AUTH, history_metadata=True, keep_raw=True)
    hosted.headers = ANN
    return hosted


async def as_backend(keep, action):
    keep.headers = BACKEND
    try:
        return await action()
    finally:
        keep.headers = ANN


async def everything(keep):
    """All that can be read of the thread."""
    runs = await keep.ListRuns()
    read = [runs, await keep.ListMessages(), await keep.ListQueue(), await keep.ListThreads()]
    read += [await keep.history(lifecycle=True), await keep.Snapshot().rest()]
    read.append(await keep.history(cursor=".0.0"))
    for run in runs.runs:
        read.append(await keep.ListRunEvents(run_id=run.run_id))
        read.append(await keep.say(runId=run.run_id))
    return str(read)


async def test_all_of_a_first_request_is_kept(keep, agent):
    await keep.say("U1", "U2")
    assert ev.contents(agent.shown) == ["U1", "U2"]
    assert await keep.contents() == ["U1", "U2", "re: U2"]


async def test_a_backends_props_are_not_shown_but_the_users_own_are(keep, agent):
    asks = ev.event("CUSTOM", name="on_interrupt", value="Sure?")
    agent.plays(*ev.run(asks))
    await as_backend(keep, lambda: keep.say("U1", runId="r1", forwardedProps={"key": "hidden"}))
    agent.script = echo
    answer = {"command": {"resume": {"token": "hidden"}}}
    await as_backend(keep, lambda: keep.say(runId="r2", forwardedProps=answer))
    _, call = await mid_text(keep, agent, message="U2", runId="r3", forwardedProps={"mine": 1})
    await as_backend(keep, lambda: keep.enqueue("Q1"))
    queued = {"runId": "r4", "messages": [ev.user("Q2")], "forwardedProps": {"key": "hidden"}}
    await as_backend(keep, lambda: keep.Enqueue(input=queued))
    await keep.EditItem(item_id="r4", text="edited")
    watch = await keep.WatchThread().until("MESSAGES_SNAPSHOT")
    await call.finish(ev.end("a"))
    await watch.until(lambda events: "re: edited" in ev.said(events))
    await watch.until(lambda events: events[-1]["type"] == "RUN_FINISHED")

    assert agent.inputs[-1]["forwardedProps"]["key"] == "hidden"
    assert "hidden" not in await everything(keep) + str(watch.responses)
    runs = ev.only("MESSAGES_SNAPSHOT", await keep.history())["rawEvent"]["runs"]
    assert runs["r3"]["forwardedProps"] == {"mine": 1}
    assert "hidden" in str(await as_backend(keep, keep.history))


@pytest.mark.parametrize("place", ["same instance", "another instance"])
async def test_restated_instructions_are_not_shown(keep, host, agent, oracle, place):
    tab = keep if place == "same instance" else await host(**AUTH)
    tab.headers = ANN
    watch = await tab.WatchThread().until("RUN_FINISHED")
    agent.by_hand()
    given = {"messages": [RESTATED], "n": 0}
    sender = await as_backend(keep, lambda: keep.start(RULES, "U1", state=given))
    call = await agent.next_call()
    await call.send(ev.STARTED, ev.state({"messages": [RESTATED, ev.user("U1")], "n": 1}))
    await watch.until("STATE_SNAPSHOT")
    joined = oracle.client(headers=ANN).start(f"{tab.url}/history")
    await joined.joined.wait()
    await call.send(
        ev.set_state("/messages/0/content", "hidden again"),
        ev.set_state("/messages/1/content", "changed"),
        ev.set_state("/n", 2) | {"rawEvent": {"prompt": "hidden"}},
        ev.event("RAW", event={"prompt": "hidden"}),
        ev.event("CUSTOM", name="input", value={"messages": [RULES], "forwardedProps": "hidden"}),
        ev.event("NOVEL", copy=RULES),
        *ev.text("a", "A1", rawEvent="hidden"),
        ev.FINISHED | {"result": {"messages": [RESTATED]}},
    )
    call.close()

    visible = {"messages": [ev.user("U1", "changed")], "n": 2}
    assert (await joined.result())["state"] == await tab.state() == visible
    await watch.until("RUN_FINISHED")
    assert "hidden" not in await everything(tab) + str(watch.responses)
    assert json.dumps(await sender.rest()).count("hidden") > 8


async def test_an_error_is_withheld_only_if_it_may_quote_something_private(keep, agent):
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No credit.", code="quota"))
    assert (await keep.say("U1"))[-1]["message"] == "No credit."
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="Bad input: hidden", code="refused"))
    told = await as_backend(keep, lambda: keep.say("U2", forwardedProps={"key": "hidden"}))
    assert told[-1] == ev.event("RUN_ERROR", message="Bad input: hidden", code="refused")
    await as_backend(keep, lambda: keep.say(RULES, "U3"))
    assert (await keep.say("U4"))[-1]["code"] == "refused"
    assert "hidden" not in await everything(keep)


async def test_private_state_is_neither_shown_nor_changed(host, agent, oracle):
    keep = await host(**AUTH, private_state=["plan"])
    stored = {"plan": "hidden", "todos": [], "messages": [RESTATED]}
    await as_backend(keep, lambda: keep.say("U1", state=stored))
    client = oracle.client(headers=ANN)
    assert (await client.run(f"{keep.url}/history"))["state"] == {"todos": [], "messages": []}
    await client.run(keep.url, ev.user("U2"))
    assert agent.inputs[-1]["state"] == stored

    forged = {"plan": "forged", "todos": ["a"], "messages": [RULES | {"content": "forged"}]}
    props = forged | {"command": {"update": forged}}
    await keep.say("U3", state=forged, forwardedProps=props)
    await keep.say("U3", state=forged)
    await mid_text(keep, agent, message="U4")
    await keep.say("U5", state=forged, if_busy="interrupt")
    assert [each["state"] for each in agent.inputs[2:]] == [stored | {"todos": ["a"]}] * 4
    assert "forged" not in json.dumps(agent.inputs)
    assert "hidden" not in await everything(keep)
