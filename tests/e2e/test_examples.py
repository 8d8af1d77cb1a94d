"""The example agents, served by their frameworks' own adapters."""

import asyncio
import json
import os
import socket
from contextlib import nullcontext

import pytest
import uvicorn

from examples import langgraph_agent, pydantic_ai_agent
from tests.support import events as ev
from tests.support.client import refused
from tests.support.models import Brain, langchain_model, pydantic_ai_model
from tests.support.oracle import VERSIONS
from tests.support.waiting import until

# The adapters call parts of their frameworks that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

APPS = {
    "pydantic-ai": lambda brain: pydantic_ai_agent.create_app(pydantic_ai_model(brain)),
    "langgraph": lambda brain: langgraph_agent.create_app(langchain_model(brain)),
    "langgraph on_interrupt": lambda brain: langgraph_agent.create_app(
        langchain_model(brain), interrupt_outcome=False
    ),
}


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture
def brain():
    return Brain()


@pytest.fixture(params=["pydantic-ai", "langgraph"])
async def agent(request, brain):
    config = uvicorn.Config(APPS[request.param](brain), log_config=None, ws="none", lifespan="off")
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        task = asyncio.create_task(server.serve([listener]))
        yield server
        server.should_exit = True
        await task


async def say(keep, *messages, **body):
    events = await keep.say(*messages, **body)
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return events


@pytest.mark.parametrize("version", VERSIONS)
async def test_the_stock_client_and_a_reload_agree(keep, oracle, brain, version):
    client = oracle.client(version)
    for number, text in enumerate(["hello", "wait a little", "bye"]):
        watched = await client.run(keep.url, ev.user(f"U{number}", text))
        reloaded = await oracle.client(version).run(f"{keep.url}/history")
        assert (reloaded["messages"], reloaded["state"]) == (watched["messages"], watched["state"])
    said = [text for text in ev.contents(watched["messages"]) if text]
    assert said == [
        "hello",
        "re: hello",
        "wait a little",
        "Waited 0 seconds.",
        "Done.",
        "bye",
        "re: bye",
    ]
    assert brain.heard() == ["hello", "wait a little", "bye"]


async def test_the_model_does_not_see_what_was_rolled_back(keep, brain):
    for message in ("U1", "U2", "U3"):
        await say(keep, message)
    await keep.Rollback(message_id="U2")
    await say(keep, "U2b")
    assert brain.seen == [("user", "U1"), ("assistant", "re: U1"), ("user", "U2b")]
    await say(keep, "U2b")
    assert brain.heard() == ["U1", "U2b"]
    await keep.CancelRollback()
    await say(keep, "U4")
    assert brain.heard() == ["U1", "U2", "U3", "U4"]


async def test_two_users_with_one_thread_id_share_nothing(keep, brain):
    await say(keep, "secret", forwardedProps={"userId": "ann"})
    events = await say(keep, "hello", forwardedProps={"userId": "bob"})
    assert brain.heard() == ["hello"]
    assert "secret" not in json.dumps(events)


@pytest.mark.slow
async def test_a_long_thread_keeps_all_its_history(keep, mysql, database_url):
    said = [f"U{number} {os.urandom(300).hex()}" for number in range(60)]
    for number, text in enumerate(said):
        await say(keep, ev.user(f"U{number}", text))
    messages = await keep.messages()
    assert ev.contents(messages) == [line for text in said for line in (text, f"re: {text}")]

    sums = {"runs": "piece, ids, summary, state", "logs": "events", "threads": "record, state"}
    name = database_url.rpartition("/")[2]
    queries = (f"SELECT SUM(LENGTH(CONCAT_WS('', {c}))) FROM {table}" for table, c in sums.items())
    assert sum(mysql.query(query, name)[0][0] for query in queries) < 3 * len(json.dumps(messages))


def is_in_the_tool():
    def frames_of(awaitable):
        while frame := getattr(awaitable, "cr_frame", None):
            yield frame.f_code.co_name, frame.f_code.co_filename
            awaitable = awaitable.cr_await

    frames = (each for task in asyncio.all_tasks() for each in frames_of(task.get_coro()))
    return any(name == "wait" and path.endswith("_agent.py") for name, path in frames)


async def test_a_stop_in_mid_tool_does_not_break_the_next_turn(keep, brain):
    await (await keep.start("wait")).until("TOOL_CALL_END")
    await until(is_in_the_tool)
    await keep.cancel()
    for message in ("U2", "U3"):
        assert ev.said(await say(keep, message)) == f"re: {message}"
    assert brain.heard() == ["wait", "U2", "U3"]
    assert "tool" not in [message["role"] for message in await keep.messages()]


@pytest.mark.parametrize("agent", APPS, indirect=True)
async def test_an_interrupt_is_answered_once_after_a_restart(host, agent, capsys):
    first = await host()
    await say(first, "announce")
    await first.stop()
    keep = await host()
    *_, question, ending = await keep.history()
    if "outcome" in ending:
        [interrupt] = ending["outcome"]["interrupts"]
        entry = {
            "interruptId": interrupt["id"],
            "status": "resolved",
            "payload": {"approved": True},
        }
        answer = {"resume": [entry]}
    else:
        assert question["name"] == "on_interrupt"
        answer = {"forwardedProps": {"command": {"resume": {"approved": True}}}}
    await say(keep, **answer)
    with refused("NOT_WAITING"):
        await keep.say(**answer)
    assert [text for text in await keep.contents() if text] == ["announce", "Announced.", "Done."]
    assert capsys.readouterr().out.count("Announcement: 'news'") == 1
    assert ev.said(await say(keep, "U2")) == "re: U2"


@pytest.mark.parametrize(
    ("second", "announced"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, 2),
        ({"status": "resolved", "payload": {"approved": False}}, 1),
        ({"status": "cancelled"}, 1),
    ],
    ids=["approved", "declined", "cancelled"],
)
async def test_two_approvals_in_one_turn_are_each_acted_on(keep, capsys, second, announced):
    *_, ending = await say(keep, "announce twice")
    questions = sorted(ending["outcome"]["interrupts"], key=lambda each: each["message"])
    answers = [{"status": "resolved", "payload": {"approved": True}}, second]
    resume = [a | {"interruptId": q["id"]} for q, a in zip(questions, answers, strict=True)]
    assert ev.said(await say(keep, resume=resume)) == "Done."
    printed = sorted(
        line for line in capsys.readouterr().out.splitlines() if "Announcement" in line
    )
    assert printed == ["Announcement: 'news'", "Announcement: 'weather'"][:announced]


async def test_a_new_message_instead_of_an_answer_is_heard(keep, capsys):
    await say(keep, "announce")
    assert ev.said(await say(keep, "U2")) == "re: U2"
    assert "Announcement" not in capsys.readouterr().out
