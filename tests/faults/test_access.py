"""Every RPC and route, enumerated, against strangers and against other users."""

import hashlib
import json
from contextlib import suppress

import grpc
import pytest
from google.protobuf.json_format import MessageToJson

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import Refused, RpcStream, refused
from tests.support.programs import ROOT
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from threadkeep.api.handlers.methods import METHODS
from threadkeep.api.http.app import route_table
from threadkeep.service import Service

PUBLIC = {("GET", path) for path in ("/", "/assets/{name}", "/healthz", "/livez", "/metrics")}
# Its credential is the signature in its URL.
SIGNED = ("GET", "/attachments/{thread}/{hash}")
STRANGERS = [
    {},
    bearer(SERVICE_KEY[:-1]),
    signed("ann", exp=1),
    signed("ann", exp=None),
    signed("ann", key="another secret, of the same length"),
    signed("ann", key=None, algorithm="none"),
    {"X-Threadkeep-User": "ann"},
]


def bridge_paths(keep):
    rpcs = {method.path for method in METHODS}
    routes = route_table(Service(keep.core))
    examples = {"app": "default", "thread_id": "t"}
    private = {(min(route.methods), route.path_format) for route in routes} - {*PUBLIC, SIGNED}
    return [(path.format(**examples), verb) for verb, path in sorted(private) if path not in rpcs]


async def over_grpc(keep, method, fields):
    """All that a call gives at once, as text."""
    started = getattr(keep, method.name)(**fields)
    if not isinstance(started, RpcStream):
        return str(await started)
    if method.name == "WatchThreads":
        await started.read()
    else:
        await (started.rest() if method.name == "ReadFile" else started.until("RUN_FINISHED"))
    started.drop()
    return str(started.responses)


async def over_connect(keep, method, fields):
    body = MessageToJson(method.request_type(**fields)).encode()
    if not method.is_stream:
        headers = keep.headers | {"Content-Type": "application/json"}
        async with keep.session.post(keep.url + method.path, data=body, headers=headers) as answer:
            return await answer.text()
    text, stream = "", keep.connect_stream(method.path, body)
    async for _, data in stream:
        if "runFinished" in (text := text + data.decode()) or method.name == "WatchThreads":
            await stream.aclose()
    return text


async def test_a_missing_or_bad_credential_is_refused_everywhere_but_the_public_routes(host, agent):
    keep = await host(**AUTH)
    for keep.headers in STRANGERS:
        for method in METHODS:
            with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
                await over_grpc(keep, method, {})
            assert '"unauthenticated"' in await over_connect(keep, method, {})
        for path, verb in bridge_paths(keep):
            with refused("UNAUTHENTICATED", 401):
                await keep.post(path, {"messages": [ev.user("U")]}, verb=verb)
    assert agent.inputs == []
    manual = (ROOT / "docs/security.md").read_text().split("## Public routes")[1].split("\n## ")[0]
    for verb, path in PUBLIC:
        assert f"`{verb} {path}`" in manual
        async with keep.session.get(keep.url + path) as response:
            assert response.status == (404 if "{" in path else 200)


@pytest.mark.parametrize("transport", [over_grpc, over_connect])
async def test_isolation(host, agent, transport, tmp_path):
    keep = await host(**AUTH, workspace=str(tmp_path / "workspace"))
    keep.headers = ann = signed("ann")
    await keep.say(ev.user("old", "secret"), runId="first")
    await keep.Rollback(message_id="old")
    (tmp_path / "workspace/default/ann/loose").write_text("secret")
    agent.plays(
        *ev.run(ev.result("c", json.dumps({"files": [{"path": "file", "content": "secret"}]})))
    )
    first = keep.Run(input={"messages": [ev.user("message", "secret")], "state": {"secret": 1}})
    await first.rest()
    _, call = await mid_text(keep, agent, "secret", runId="run")
    await keep.Enqueue(text="secret", request_id="item")
    token = (await keep.ListMessages(page_size=1)).next_page_token

    async def everything():
        keep.headers = ann
        calls = (keep.ListMessages, keep.ListQueue, keep.ListRuns, keep.ListThreads, keep.ListFiles)
        return [await each() for each in calls], await keep.state()

    before = await everything()
    stolen = {"thread_id": "t", "run_id": "run", "item_id": "item", "message_id": "message"}
    stolen |= {"cursor": first.responses[0].cursor, "page_token": token, "title": "x", "text": "x"}
    stolen |= {"path": "file", "force": True}
    props = {"userId": "ann", "threadkeep": {"userId": "ann"}}
    by_file = [{"run_id": "", "path": path} for path in ("file", "loose", "../ann/loose")]
    by_file += [{"run_id": "", "path": None, "hash": hashlib.sha256(b"secret").hexdigest()}]
    seen = []
    for claimed in ({}, {"user_id": "ann"}, {"request_id": "run"}, *by_file):
        for number, method in enumerate(METHODS):
            # One with no threads, and one who comes to have a thread of the same id.
            for user in (f"new {number} {len(seen)}", "bob"):
                keep.headers = signed(user) | {"X-Threadkeep-User": "ann"}
                known = method.request_type.DESCRIPTOR.fields_by_name
                fields = {k: v for k, v in (stolen | claimed).items() if k in known}
                if method.name == "SwitchBranch":
                    del fields["message_id" if fields["run_id"] else "run_id"]
                with suppress(grpc.RpcError):
                    seen.append(await transport(keep, method, fields))
    for path, verb in bridge_paths(keep):
        body = {"runId": "run", "messages": [ev.user("message", "x")], "forwardedProps": props}
        query = {"run_id": "run", "threadId": "t", "path": "file", "userId": "ann"}
        with suppress(Refused):
            seen.append(await (await keep.post(path, body, query, verb=verb)).text())

    assert len(seen) > len(METHODS)
    told = json.dumps([seen, agent.inputs[3:]])
    assert not any(word in told for word in ("secret", "c2VjcmV0"))  # Bytes are base64 in JSON.
    assert all('"ann"' not in json.dumps(each["forwardedProps"]) for each in agent.inputs[3:])
    assert await everything() == before
    assert not call.hung_up.is_set()
