"""AG-UI's conformance fixtures, played by an agent to the official client through the server.

THREADKEEP_TEST_CONFORMANCE names the folder `spec/1.0/conformance/streams` of a checkout of
ag-ui-protocol/ag-ui. Its README has the format. As it advises for other implementations, the
wording of errors and warnings is not compared.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support import events as ev

FOLDER = os.environ.get("THREADKEEP_TEST_CONFORMANCE")
FIXTURES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []
ABSENT = object()

# These need a client that has been told that its agent is older.
PINNED = {
    "era-0-0-39-flattens-content",
    "era-0-0-57-subagent-dropped-with-warning",
    "era-pinned-peer-omits-protocol-version",
}
# Where the server differs on purpose, and what is expected of it instead.
DIFFERENCES = {
    # The fixture records a fault of the official client. The specification asks for this.
    "unknown-enum-value-role-fatal": {"outcome": "completed", "messages": [{"role": "assistant"}]},
    # Viewers have had RUN_STARTED before the agent is called.
    "run-error-first-run-continues": {
        "eventTypes": ["RUN_STARTED", "RUN_ERROR"],
        "eventPaths": {"1.code": "UNAVAILABLE"},
    },
    # The runs of one stream make one run, which ends as the last did.
    "run-error-then-new-run-continues": {
        "eventTypes": ev.kinds(ev.run(*ev.text("a", "x"))),
        "eventPaths": {},
        "runError": None,
    },
    # A snapshot never speaks for the user.
    "unknown-part-in-message-list": {"messageCount": 0, "messages": []},
}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def holds(actual, expected):
    """Whether it has all that is expected. Objects may have more keys."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            holds(actual.get(key, ABSENT), value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        is_alike = isinstance(actual, list) and len(actual) == len(expected)
        return is_alike and all(map(holds, actual, expected, strict=True))
    return type(actual) is type(expected) and actual == expected


def at(value, path):
    try:
        for key in path.split("."):
            value = value[int(key) if isinstance(value, list) else key]
    except LookupError:
        return ABSENT
    return value


def check_held(expect, result):
    assert len(result["messages"]) == expect.get("messageCount", len(result["messages"]))
    for key in expect.keys() & {"messages", "state"}:
        assert holds(result[key], expect[key]), result[key]


def check(expect, result, request):
    events = result["events"]
    is_violation = result.get("ending", {}).get("code") == "AGENT_VIOLATION"
    events = events[:-1] if is_violation else events
    assert ("failed" if is_violation or "error" in result else "completed") == expect["outcome"]
    errors = [event["message"] for event in events if event["type"] == "RUN_ERROR"]
    assert bool(errors) == bool(expected := expect.get("runError"))
    assert not isinstance(expected, str) or expected in errors[0]
    assert ev.kinds(events) == expect.get("eventTypes", ev.kinds(events))
    assert not set(ev.kinds(events)) & set(expect.get("eventTypesAbsent", []))
    for path, value in expect.get("eventPaths", {}).items():
        assert at(events, path) == value
    assert all(at(events, path) is ABSENT for path in expect.get("eventAbsentPaths", []))
    assert holds(request, expect.get("request", {})), request
    check_held(expect, result)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
async def test_a_fixture(host, agent, oracle, caplog, path):
    if path.stem in PINNED:
        pytest.skip("the server has no option for an older agent")
    fixture = json.loads(path.read_text())
    expect = fixture["expect"] | fixture.get("expectOverrides", {}).get("typescript", {})
    given = dict(fixture.get("input", {}))
    messages = given.pop("messages", [])
    agent.plays(*fixture["stream"])

    async def run(url):
        started = oracle.client(records=True).start(url, *messages, **given)
        return await started.result(may_fail=True)

    check(expect, await run(agent.url), agent.inputs[-1])

    keep, expect = await host(keep_raw=True), expect | DIFFERENCES.get(path.stem, {})
    result = await run(keep.url)
    assert "error" not in result  # Whatever the agent does, the server's own stream is valid.
    check(expect, result, agent.inputs[-1] | {"messages": agent.shown})
    if expect.get("noWarnings"):
        assert [record for record in caplog.records if record.levelname == "WARNING"] == []
    check_held(expect, await oracle.client().run(f"{keep.url}/history"))
