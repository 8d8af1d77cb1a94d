import asyncio
import os
import pty
import signal
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.attachments import bytes_at, photo, showing, sources_in
from tests.support.console import as_json, command
from tests.support.programs import free_port
from tests.support.tokens import AUTH, SERVICE_KEY
from tests.support.waiting import until

ANN = {"forwardedProps": {"userId": "ann"}}


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


async def test_chat_list_search_and_read(keep, agent):
    said = await command(keep, "chat", "--thread", "t", typed="Crème\n\n[red]\x1b[2Jtwo\n")
    assert said.stdout == "re: Crème\nre: [red]\ufffd[2Jtwo\n"
    await keep.UpdateThread(title="[/x]\x1b]0;title\a", metadata_json='{"k": 1}')
    table = (await command(keep, "threads")).stdout.splitlines()
    assert table[0].split() == ["Thread", "Status", "Active", "Title"]
    assert table[1].split()[:2] + table[1].split()[-1:] == [
        "t",
        "succeeded",
        "[/x]\ufffd]0;title\ufffd",
    ]
    [thread] = await as_json(keep, "threads")
    assert (thread["status"], thread["metadata"], thread["queueLength"]) == (
        "succeeded",
        {"k": 1},
        0,
    )

    [found] = await until(lambda: as_json(keep, "search", "CREME"), pause=0.1)
    assert found["match"]["snippet"] == "Crème"
    assert "Crème" in (await command(keep, "search", "creme")).stdout
    history = await as_json(keep, "history", "t")
    assert [each["message"] for each in history] == await keep.messages()
    assert "re: Crème" in (await command(keep, "history", "t")).stdout
    assert "no thread 'u'" in (await command(keep, "history", "u", fails=True)).stderr

    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="No.", code="E"))
    assert "(E): No." in (await command(keep, "chat", "hi", "there", fails=True)).stderr
    assert (await as_json(keep, "chat", "hi", fails=True))["errorCode"] == "E"


async def test_live_runs_stop_and_usage(keep, agent):
    await mid_text(keep, agent, runId="r1", **ANN)
    [run] = await as_json(keep, "runs", "--live")
    assert (run["userId"], run["threadId"], run["runId"]) == ("ann", "t", "r1")
    assert "ann" in (await command(keep, "threads", "--all", "--status", "live")).stdout
    assert "r1" in (await command(keep, "stop", "t", "--user", "ann")).stdout
    assert "No run is live" in (await command(keep, "runs", "--live")).stderr
    assert "stopped" in (await command(keep, "runs", "t", "--user", "ann")).stdout
    agent.plays(ev.STARTED, ev.FINISHED | {"usage": [{"inputTokens": 1200, "outputTokens": 34}]})
    await keep.say("U1")
    table = (await command(keep, "usage", "--by", "user", "--since", "2020-01-01")).stdout
    assert table.splitlines()[-1].split() == ["Total", "2", "0", "1,200", "34", "1,234"]
    assert (await as_json(keep, "usage", "--by", "app"))[0]["totalTokens"] == 1234


async def test_export_erase_and_import(keep, tmp_path):
    await keep.say(showing("U1", photo(1)), **ANN)
    await keep.say("\u2028U1", threadId="other", **ANN)
    file = tmp_path / "ann.jsonl.gz"
    assert "2 threads" in (await command(keep, "export", "ann", "-o", file)).stderr
    assert file.stat().st_mode & 0o077 == 0
    plain = (await command(keep, "export", "--user", "ann")).stdout

    assert (
        "cannot be undone" in (await command(keep, "erase", "ann", typed="n\n", fails=True)).stderr
    )
    assert len(await as_json(keep, "threads", "--user", "ann")) == 2
    assert len((await command(keep, "erase", "ann", typed="y\n")).stdout.split()) >= 2
    assert await as_json(keep, "threads", "--user", "ann") == []

    cut = await as_json(keep, "import", "-", typed=plain[:-60], fails=True)
    assert (cut["imported"], len(cut["errors"])) == (1, 2)
    assert await as_json(keep, "import", file) == {"imported": 1, "unchanged": 1, "errors": []}
    assert await bytes_at(keep, *sources_in(await keep.messages(ANN))) == photo(1)
    assert await keep.contents(ANN | {"threadId": "other"}) == ["\u2028U1", "re: \u2028U1"]


async def test_a_wrong_address_or_token_says_what_to_do(host):
    keep = await host(**AUTH)
    assert "--token" in (await command(keep, "threads", fails=True)).stderr
    assert await as_json(keep, "threads", "--token", SERVICE_KEY) == []
    nowhere = SimpleNamespace(grpc_address=f"127.0.0.1:{free_port()}")
    assert "Check --server" in (await command(nowhere, "threads", fails=True)).stderr


async def test_in_a_terminal_ctrl_c_stops_an_answer_and_a_question_is_asked(keep, agent):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    async def shows(text):
        def has_come():
            with suppress(BlockingIOError):
                screen.extend(os.read(ours, 4096))
            return text.encode() in screen

        await until(has_come)
        screen.clear()

    # Tests that run in the background hand down that SIGINT is ignored.
    main = "from signal import *; signal(SIGINT, default_int_handler); import threadkeep.__main__"
    words = ["-c", main, "chat", "--thread", "t", "--server", keep.grpc_address]
    chat = await asyncio.create_subprocess_exec(
        sys.executable, *words, stdin=theirs, stdout=theirs, stderr=theirs
    )
    try:
        agent.by_hand()
        await shows("> ")
        os.write(ours, b"U1\n")
        await (await agent.next_call()).send(ev.STARTED, ev.start("a"), ev.delta("a", "partial"))
        await shows("partial")
        chat.send_signal(signal.SIGINT)
        await shows("Stopped.")
        agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "r", "message": "Sure?"}))
        os.write(ours, b"U2\n")
        await shows("Sure?")
        agent.script = echo
        os.write(ours, b"y\n")
        await shows("re: U2")
        assert agent.inputs[-1]["resume"][0]["payload"] == {"approved": True}
    finally:
        chat.kill()
        await chat.wait()
        os.close(ours)
        os.close(theirs)
