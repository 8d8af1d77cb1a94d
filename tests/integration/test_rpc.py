"""What gRPC and Connect users expect of any service."""

import base64
import json

import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.api.handlers.methods import METHODS, SERVICE_NAMES
from threadkeep.errors import SetupError
from threadkeep.settings import address
from threadkeep.v1 import run_service_pb2


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_health_is_serving_until_the_drain(keep):
    stub = health_pb2_grpc.HealthStub(keep.channel)

    async def is_serving(name=""):
        response = await stub.Check(health_pb2.HealthCheckRequest(service=name))
        return response.status == response.SERVING

    async def has_stopped():
        return not await is_serving()

    assert all([await is_serving(name) for name in ("", *SERVICE_NAMES)])
    await keep.core.drain()
    await until(has_stopped)
    with refused("SHUTTING_DOWN", "UNAVAILABLE"):
        await keep.Run(text="hi").rest()


@pytest.mark.parametrize("port", ["grpc", "http"])
async def test_a_port_is_not_shared(keep, host, port):
    taken = keep.grpc_address if port == "grpc" else keep.url.removeprefix("http://")
    with pytest.raises(SetupError, match=f"--{port}: cannot listen"):
        await host(**{port: address(taken)})


async def test_bad_input_names_its_field(keep, agent):
    for fields, named in [
        ({"thread_id": "", "text": "hi"}, "thread_id"),
        ({}, "text"),
        ({"text": "hi", "if_busy": 9}, "if_busy"),
        ({"text": "hi", "input": {"threadId": "another"}}, "input.thread_id"),
        ({"input": {"messages": [{"role": "user"}]}}, "messages[0].content"),
    ]:
        with refused("INVALID_ARGUMENT", "INVALID_ARGUMENT", f"{named}: "):
            await keep.Run(**fields).rest()
    for name, fields in [("ListMessages", {"page_size": -1}), ("ListThreads", {"page_token": "x"})]:
        with refused("INVALID_ARGUMENT", "INVALID_ARGUMENT", next(iter(fields))):
            await getattr(keep, name)(**fields)
    assert agent.inputs == []


async def test_connect_serves_every_method(keep):
    for method in METHODS:
        is_paged = "page_size" in method.request_type.DESCRIPTOR.fields_by_name
        bad = {"pageSize": -1} if is_paged else {}
        if method.is_stream:
            stream = keep.connect_stream(method.path, json.dumps(bad).encode())
            [(_, end)] = [message async for message in stream]
            answer = json.loads(end)["error"]
        else:
            async with keep.session.post(keep.url + method.path, json=bad) as response:
                answer = await response.json()
        if method.name == "GetCaller":  # It alone needs no field.
            assert answer == {"app": "default", "userId": "anonymous"}
            continue
        info = ErrorInfo.FromString(base64.b64decode(answer["details"][0]["value"] + "=="))
        assert (answer["code"], info.reason) == ("invalid_argument", "INVALID_ARGUMENT"), (
            method.name
        )
        assert info.metadata["field"] in answer["message"]


async def test_connect_streams_a_run_and_answers_in_json(keep):
    request = run_service_pb2.RunRequest(thread_id="t", text="hi").SerializeToString()
    *messages, end = [
        m async for m in keep.connect_stream("/threadkeep.v1.RunService/Run", request, "proto")
    ]
    events = [
        e for _, data in messages for e in run_service_pb2.RunResponse.FromString(data).events
    ]
    assert ("".join(e.text_message_content.delta for e in events), end) == ("re: hi", (2, b"{}"))
    url = f"{keep.url}/threadkeep.v1.HistoryService/GetThread"
    async with keep.session.post(url, json={"thread_id": "t"}) as response:
        assert (await response.json())["thread"]["title"] == "hi"
    async with keep.session.post(url, json={"threadId": "t", "userID": "ann"}) as response:
        assert (response.status, "userID" in await response.text()) == (400, True)


async def test_a_connect_watcher_gets_heartbeats_and_is_let_go(host):
    keep = await host(heartbeat=0.02)
    stream = keep.connect_stream("/threadkeep.v1.HistoryService/WatchThread", b'{"threadId":"t"}')
    messages = [json.loads((await anext(stream))[1]) for _ in range(4)]
    assert ("thread" in messages[0], "events" in messages[1], messages[2:]) == (
        True,
        True,
        [{}, {}],
    )
    await stream.aclose()
    await until(lambda: not keep.core.threads.signals.watched)
