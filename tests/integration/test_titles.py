import pytest

from tests.support import events as ev
from tests.support.agent import ScriptedAgent, serving
from tests.support.waiting import until
from threadkeep.commands.titles import title_in
from threadkeep.errors import SetupError


@pytest.fixture
async def namer():
    scripted = ScriptedAgent()
    scripted.by_hand()
    async with serving(scripted.handle) as scripted.url:
        yield scripted


@pytest.fixture
async def keep(host, agent, namer):
    return await host(agent=[agent.url, f"namer={namer.url}"], titles="namer")


async def name(call, title):
    await call.finish(ev.STARTED, *ev.text("n", title))


async def settled(keep):
    """The title, once no side run is left that could change it."""
    await until(lambda: keep.core.titles.is_idle)
    return (await keep.thread()).title


async def test_a_thread_is_named_once_after_its_first_answer(keep, namer):
    secret = {"id": "s", "role": "system", "content": "The code is 1234."}
    await keep.say(secret, "How far is Mars?")
    call = await namer.next_call()
    [asked] = call.input["messages"]
    assert "User: How far is Mars?\n\nAssistant: re: How far is Mars?" in asked["content"]
    assert "1234" not in str(call.input)

    assert ev.said(await keep.say("U2")) == "re: U2"  # It does not wait for the title.
    await name(call, '"Distance to the red planet"')
    assert await settled(keep) == "Distance to the red planet"
    await keep.say("U3")
    assert await settled(keep) == "Distance to the red planet"
    assert len(namer.inputs) == 1
    assert len((await keep.ListRuns()).runs) == 3
    assert not (await keep.ListThreads(app="namer")).threads

    async def is_found():
        return (await keep.ListThreads(query="planet")).threads

    await until(is_found, pause=0.05)


@pytest.mark.parametrize("title", ["Mine", "U1"])
async def test_a_title_that_is_set_meanwhile_wins(keep, namer, title):
    await keep.say("U1")
    call = await namer.next_call()
    await keep.UpdateThread(title=title)
    await name(call, "The agent's")
    assert await settled(keep) == title


async def test_a_title_that_was_set_before_needs_no_agent(keep, namer):
    await keep.UpdateThread(title="Mine", create=True)
    await keep.say("U1")
    assert (await settled(keep), namer.inputs) == ("Mine", [])


@pytest.mark.parametrize(
    "events",
    [
        [ev.STARTED, *ev.text("n", "Half a"), ev.event("RUN_ERROR", message="No.")],
        [ev.STARTED, ev.start("n"), ev.delta("n", "Half a")],
        ev.run(*ev.text("n", " \n")),
        ev.run(*ev.call("c", "{}")),
    ],
)
async def test_a_failure_keeps_the_first_message_and_is_not_tried_again(keep, namer, events):
    namer.plays(*events)
    for message in ("U1", "U2"):
        await keep.say(message)
        assert await settled(keep) == "U1"
    assert len(namer.inputs) == 1


async def test_a_first_run_that_fails_is_no_answer(keep, agent, namer):
    namer.plays(*ev.run(*ev.text("n", "Named")))
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No."))
    await keep.say("U1")
    assert await settled(keep) == "U1"
    agent.plays(*ev.run(*ev.text("a", "Yes.")))
    await keep.say("U2")
    assert await settled(keep) == "Named"


async def test_a_deleted_thread_lends_no_title_to_the_next_of_its_id(keep, agent, namer):
    await keep.say("old secret")
    old = await namer.next_call()
    await keep.DeleteThread()
    await keep.say("new")
    new = await namer.next_call()
    await name(old, "Old secret")
    await name(new, "New")
    assert await settled(keep) == "New"


@pytest.mark.parametrize(
    "reply",
    [
        "A trip to Rome",
        "\n# A trip to Rome.\n\nI hope that helps!",
        '**Title:** "A trip to Rome."',
        "<think>\nHm.\n</think>\n\n**“A trip  to Rome”**",
    ],
)
def test_what_models_put_around_a_title_is_dropped(reply):
    assert title_in(reply) == "A trip to Rome"


async def test_an_app_with_no_agent_is_refused(host, agent):
    with pytest.raises(SetupError, match=r"--titles: .* 'nmaer'"):
        await host(agent=[f"namer={agent.url}"], titles="nmaer")
