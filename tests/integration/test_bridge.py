"""HTTP: bad input, the guard, CORS, paths and heartbeats."""

import io
import json

import pytest

from tests.support import events as ev
from tests.support.client import refused
from threadkeep import limits
from threadkeep.errors import SetupError
from threadkeep.settings import Address

JSON = {"Content-Type": "application/json"}
DEV = "http://localhost:5173"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def saying(**message):
    return {"messages": [ev.user("U") | message]}


BAD_RUNS = [
    ({"threadId": ""}, "threadId"),
    ({"threadId": 7}, "threadId"),
    ({"runId": 7}, "runId"),
    ({"messages": None}, "messages"),
    ({"messages": ["hi"]}, "messages[0]"),
    (saying(role="robot"), "messages[0].role"),
    (saying(id=7), "messages[0].id"),
    (saying(content=None), "messages[0].content"),
    (saying(content=[{"type": "image"}]), "messages[0].content[0].source"),
    ({"messages": [ev.user("U"), ev.user("U")]}, "messages[1].id"),
    ({"tools": [{"description": ""}]}, "tools[0].name"),
    ({"resume": [{"interruptId": "i", "status": "maybe"}]}, "resume[0].status"),
    ({"forwardedProps": {"userId": {}}}, "forwardedProps.userId"),
]


async def test_bad_input_names_its_field_and_changes_nothing(keep, agent):
    for body, field in BAD_RUNS:
        with refused("INVALID_ARGUMENT", 400, f"{field}: "):
            await keep.post("/", saying() | body)
    with refused("INVALID_ARGUMENT", 400, "if_busy"):
        await keep.start("U", if_busy="sometimes")
    for name, value in [("follow", "maybe"), ("limit", "-1"), ("limit", "ten")]:
        with refused("INVALID_ARGUMENT", 400, name):
            await keep.history(**{name: value})
    for data in (b"{", b"[]", b"[" * 5000):
        async with keep.session.post(keep.url, data=data, headers=JSON) as response:
            assert (response.status, (await response.json())["field"]) == (400, "body")
    assert (list((await keep.ListThreads()).threads), agent.inputs) == ([], [])


async def test_input_as_people_write_it(keep):
    bodies = [
        {"threadId": "a", "messages": [{"role": "user", "content": "hi"}]},
        {
            "thread_id": "b",
            "run_id": "r",
            "messages": [ev.user("U", "hi")],
            "forwarded_props": None,
        },
        {
            "threadId": "c",
            "runId": "",
            "state": None,
            "tools": None,
            **saying(content="hi", name=None),
        },
    ]
    for body in bodies:
        data = json.dumps(body, indent=2).encode("utf-8-sig")
        headers = {"Content-Type": "Application/JSON; charset=utf-8"}
        async with keep.session.post(keep.url, data=data, headers=headers) as response:
            assert '"delta":"hi"' in await response.text()


async def test_limits_are_named(keep):
    with refused("LIMIT_EXCEEDED", 413, "threadId is larger than the limit of 512 bytes"):
        await keep.say("U", threadId="é" * 257)
    with refused("LIMIT_EXCEEDED", 413, "messages[0] is larger than the limit of 8 MiB"):
        await keep.say(ev.user("U", "x" * limits.MESSAGE_BYTES))
    data = io.BytesIO(b" " * (limits.REQUEST_BYTES + 1))
    async with keep.session.post(keep.url, data=data, headers=JSON) as response:
        assert (response.status, "32 MiB" in await response.text()) == (413, True)


@pytest.mark.parametrize(
    "path", ["/", "/history", "/cancel", "/threadkeep.v1.HistoryService/ListThreads"]
)
async def test_a_foreign_page_cannot_call(keep, agent, path):
    for headers, reason in [
        ({"Host": "rebound.example"}, "FORBIDDEN"),
        ({"Host": "127.0.0.1.rebound.example:80"}, "FORBIDDEN"),
        ({"Origin": "https://foreign.example"}, "FORBIDDEN"),
        ({"Origin": "null"}, "FORBIDDEN"),
        ({"Content-Type": "text/plain; application/json"}, "UNSUPPORTED_MEDIA_TYPE"),
    ]:
        with refused(reason):
            await keep.post(path, saying(), headers=headers)
    assert agent.inputs == []


async def test_its_own_origin_and_those_named_may_call(host):
    keep = await host(cors_origin=[DEV])
    await keep.post("/history", {}, headers={"Origin": keep.url})
    response = await keep.post("/history", {}, headers={"Origin": DEV})
    assert response.headers["Access-Control-Allow-Origin"] == DEV
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-mine"}
    for origin, status in [(DEV, 200), ("http://localhost:1", 400)]:
        async with keep.session.options(keep.url, headers=asking | {"Origin": origin}) as response:
            assert response.status == status


@pytest.mark.parametrize("port", ["http", "grpc"])
async def test_only_loopback_is_allowed_without_authentication(host, port):
    with pytest.raises(SetupError, match="--auth none"):
        await host(**{port: Address("0.0.0.0", 0)})


async def test_auth_none_takes_any_host_but_still_no_foreign_origin(host):
    keep = await host(auth="none")
    await keep.post(
        "/history", {}, headers={"Host": "chat.example", "Origin": "https://chat.example"}
    )
    with refused("FORBIDDEN", 403):
        await keep.post("/history", {}, headers={"Origin": "https://foreign.example"})


async def test_paths_can_be_moved(host):
    keep = await host(base_path="/api/chat", history_path="/past", cancel_path="/stop")
    assert "re: " in await (await keep.post("/api/chat", saying())).text()
    for path in ("/api/chat/past", "/api/chat/past/"):
        assert "re: U" in await (await keep.post(path, {})).text()
    with refused("NO_LIVE_RUN"):
        await keep.post("/api/chat/stop", {})
    for path, status in [("/api/chat/healthz", 200), ("/healthz", 404)]:
        async with keep.session.get(keep.url + path) as response:
            assert response.status == status


async def test_a_quiet_stream_gets_heartbeats(host, agent):
    keep = await host(heartbeat=0.02)
    agent.by_hand()
    stream = await keep.start("U")
    await stream.until(lambda _: len(stream.comments) >= 3)
    assert ev.kinds(stream.events) == ["RUN_STARTED"]
