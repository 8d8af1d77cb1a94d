import asyncio
import json
import os

from tests.support import events as ev
from tests.support.agent import echo
from tests.support.client import refused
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


async def test_its_thread_list_pages_renames_archives_and_deletes(host):
    keep = await host(**AUTH)
    keep.headers = signed("bob", apps=["shop"])
    await keep.say("U", threadId="bob's")
    keep.headers = signed("ann", apps=["shop"])
    for thread_id in ("a/archive", "b?", "c é"):
        await keep.say(thread_id[0], threadId=thread_id)
    program = DIRECTORY / "copilotkit-threads.js"
    printed = await output(
        require_node(), program, keep.url, keep.headers["Authorization"], env=QUIET
    )
    offered, *lists, refusal = map(json.loads, printed.splitlines())
    assert offered["list"]
    assert offered["mutations"]
    renamed, b = ["a/archive", "Renamed", False], ["b?", "b", False]
    assert lists == [
        [["c é", "c", False], b, ["a/archive", "a", False]],
        [renamed],
        [["b?", "b", True], renamed],
        [b, renamed],
    ]
    assert refusal == "Request failed: 404"


async def test_its_thread_routes_check_the_caller_and_the_input(host):
    keep = await host(**AUTH, cors_origin=["https://app.example"])
    for verb, path in [("GET", ""), ("PATCH", "/t"), ("POST", "/t/archive"), ("DELETE", "/t")]:
        keep.headers = {}
        with refused("UNAUTHENTICATED"):
            await keep.post(f"/threads{path}", {}, verb=verb)
        keep.headers = signed("ann", apps=["shop"])
        with refused("FORBIDDEN"):
            await keep.post(f"/threads{path}", {"agentId": "hr"}, {"agentId": "hr"}, verb=verb)
        asks = {"Origin": "https://app.example", "Access-Control-Request-Method": verb}
        async with keep.session.options(f"{keep.url}/threads{path}", headers=asks) as preflight:
            assert preflight.status == 200
    for field, value in [("name", 1), ("archived", "no"), ("agentId", [])]:
        with refused("INVALID_ARGUMENT", naming=field):
            await keep.post("/threads/t", {field: value}, verb="PATCH")
