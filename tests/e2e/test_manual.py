"""The code samples of the manual, run as they stand but for the addresses."""

import asyncio
import re
import shlex
import signal
import sys

import pytest

from tests.support import events as ev
from tests.support.client import Client, refused
from tests.support.oracle import DIRECTORY, require_node
from tests.support.programs import ROOT, free_port, is_listening, output, require
from tests.support.sdks import aimed_at, samples
from tests.support.waiting import until
from threadkeep import cli

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


def shell_samples(*words):
    # The tutorial's steps build on each other, so it has a test of its own.
    pages = [page for page in PAGES if page.name != "tutorial.md"]
    found = [(page.name, text) for page in pages for text in samples(page, "sh")]
    return [
        pytest.param(text, id=name) for name, text in found if any(word in text for word in words)
    ]


@pytest.mark.parametrize("script", shell_samples("curl "))
async def test_curl_and_grpcurl(host, tmp_path, script):
    keep = await host(agent=[], workspace=str(tmp_path / "workspace"))
    path = f"PATH={shlex.quote(require('grpcurl').rpartition('/')[0])}:$PATH"
    # The sample that hangs up in mid-answer makes curl exit with 28.
    curl = 'curl() { command curl --fail -s "$@" || [ $? = 28 ]; }'
    said = await output("bash", "-ec", "\n".join([path, curl, aimed_at(keep, script)]))
    assert "demo agent" in said


@pytest.mark.parametrize("script", shell_samples("threadkeep serve"))
def test_commands_to_serve_have_flags_that_parse(script):
    for line in re.findall(r"^threadkeep serve (.*)", script, re.MULTILINE):
        given = cli.serve.make_context("serve", shlex.split(line)).params
        assert given["agent"] or given["model"]


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("clients/*/README.md")]:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in {
                    title.lower().replace(" ", "-").replace("'", "") for title in titles
                }, (
                    page,
                    anchor,
                )


def test_the_source_files_that_are_named_exist():
    for page in PAGES:
        for path in re.findall(r"`((?:\w+/)+\w+\.py)`", page.read_text()):
            assert (ROOT / path).exists() or (ROOT / "server/threadkeep" / path).exists(), page


async def test_the_official_client(keep):
    [sample] = samples(DOCS / "http.md", "js")
    source = aimed_at(keep, sample).replace("@ag-ui/client", "client-newest")
    await output(require_node(), "--input-type=module", "-e", source, cwd=DIRECTORY)
    assert await keep.contents() == ["hi", "re: hi"]


async def test_the_agent_and_the_resolver(host):
    names = {"sessions": {"id=1": type("User", (), {"id": "ann"})}}
    for page in ("agents.md", "security.md"):
        exec(*samples(DOCS / page, "python"), names)
    keep = await host(agent=[names["agent"]], auth_resolver=names["resolve"])
    with refused("UNAUTHENTICATED"):
        await keep.say("U")
    keep.headers = {"Cookie": "id=1"}
    assert ev.said(await keep.say("U")) == "Hello."


async def test_mounted_under_a_prefix_it_flushes_dispatches_and_drains(host, tmp_path):
    [sample], port = samples(DOCS / "sdks.md", "python"), free_port()
    (tmp_path / "mine.py").write_text(sample)
    command = [sys.executable, "-m", "uvicorn", "mine:app", "--port", str(port)]
    server = await asyncio.create_subprocess_exec(*command, cwd=tmp_path)
    keep = Client(f"127.0.0.1:{port}/chat", "127.0.0.1:0")
    try:
        await until(lambda: is_listening(port))
        witness = await host(database=f"sqlite:///{tmp_path}/.threadkeep/threadkeep.db")
        await keep.start("a note")
        queued = await keep.start("hi", if_busy="enqueue")
        watch = keep.connect_stream(
            "/threadkeep.v1.HistoryService/WatchThread", b'{"threadId":"t"}'
        )
        await anext(watch)
        await queued.until("REASONING_MESSAGE_END")
        await (await witness.join()).until("TOOL_CALL_START")
        server.send_signal(signal.SIGTERM)
        assert (await queued.rest())[-1]["code"] == "SHUTTING_DOWN"
        assert b'"unavailable"' in [data async for _, data in watch][-1]
        await server.wait()
        assert (await witness.contents())[-1] == ev.said(queued.events)
    finally:
        await keep.close()
        if server.returncode is None:
            server.kill()
            await server.wait()


async def test_working_from_a_backend(keep):
    [sample] = samples(DOCS / "backends.md", "python")
    said = await output(sys.executable, "-c", aimed_at(keep, sample))
    assert said.splitlines() == ["succeeded re: hi", "hi"]


async def test_recording(keep):
    [sample] = samples(DOCS / "recording.md", "python")
    await output(sys.executable, "-c", aimed_at(keep, sample))
    assert await keep.contents() == ["hi", "re: hi"]
