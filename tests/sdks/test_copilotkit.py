import asyncio
import json
import os

from tests.support import events as ev
from tests.support.agent import echo
from tests.support.oracle import DIRECTORY, require_node
from tests.support.programs import output
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until

QUIET = os.environ | {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


async def test_its_core_reloads_in_mid_run_and_stops_as_a_named_user(host, agent):
    keep = await host(**AUTH, agent=[f"shop={agent.url}", f"other={agent.url}"])
    keep.headers = signed("ann", apps=["shop"])
    async with keep.session.get(f"{keep.url}/info", headers=keep.headers) as response:
        assert list((await response.json())["agents"]) == ["shop"]
    agent.by_hand()
    command = [require_node(), DIRECTORY / "copilotkit.js", keep.url, keep.headers["Authorization"]]
    page = await asyncio.create_subprocess_exec(*command, stdout=-1, env=QUIET)

    async def shown():
        return json.loads(await asyncio.wait_for(page.stdout.readline(), 30))

    try:
        call = await agent.next_call()
        await call.send(ev.STARTED, *ev.reasoning("r", "hm"), ev.start("a"), ev.delta("a", "half"))
        assert await shown() == "joined"
        await call.finish(ev.delta("a", " and half"), ev.end("a"))
        assert await shown() == await shown() == ["U1", "hm", "half and half"]

        call = await agent.next_call()
        await call.send(ev.STARTED, ev.start("b"), ev.delta("b", "partial"))
        assert (await shown())[3:] == ["U2", "partial"]
        await until(call.hung_up.is_set)
    finally:
        if page.returncode is None:
            page.kill()
        await page.wait()
    identity = call.input["forwardedProps"]["threadkeep"]
    assert (identity["app"], identity["userId"], identity["threadId"]) == (
        "shop",
        "ann",
        "a/thread",
    )


async def test_its_own_call_is_heard_and_its_suggestions_make_no_threads(host, agent):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    arguments = json.dumps({"suggestions": [{"title": "More", "message": "Go on."}]})
    suggests = ev.run(*ev.call("s", arguments, name="copilotkitSuggest"))
    agent.script = lambda asked: (
        suggests if "toolChoice" in asked["forwardedProps"] else echo(asked)
    )
    program = DIRECTORY / "copilotkit-asides.js"
    printed = await output(
        require_node(), program, keep.url, keep.headers["Authorization"], env=QUIET
    )
    assert printed.split() == ["More"] * 3
    assert "magenta" in agent.inputs[1]["messages"][-1]["content"]
    assert "re: U1" in agent.shown[1]["content"]
    assert len((await keep.ListThreads()).threads) == 1
