"""`threadkeep serve` as people run it, with the tools that they point at it."""

import json
import os
import shutil
import sys

import pytest
from click.testing import CliRunner

from tests.support import events as ev
from tests.support.checkout import copy_checkout, has_chat
from tests.support.process import Process
from tests.support.programs import ROOT, output, require
from threadkeep import cli


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


async def test_grpcurl_and_curl(spawn):
    grpcurl, curl = require("grpcurl"), require("curl")
    keep = await spawn()

    async def call(method, **request):
        return await output(
            grpcurl, "-plaintext", "-d", json.dumps(request), keep.grpc_address, method
        )

    listed = await output(grpcurl, "-plaintext", keep.grpc_address, "list")
    assert {"threadkeep.v1.RunService", "grpc.health.v1.Health"} <= set(listed.split())
    assert '"hi"' in await call(
        "threadkeep.v1.RunService/Run", thread_id="t", text="hi", user_id="ann"
    )
    assert "re: hi" in await call(
        "threadkeep.v1.HistoryService/Snapshot", thread_id="t", user_id="ann"
    )
    with pytest.raises(AssertionError, match=r"(?s)NotFound.*NO_LIVE_RUN"):
        await call("threadkeep.v1.RunService/CancelRun", thread_id="t")

    body = json.dumps({"threadId": "t", "runId": "r", "forwardedProps": {"userId": "ann"}})
    text = await output(
        curl, "-sN", "-H", "Content-Type: application/json", "-d", body, f"{keep.url}/history"
    )
    events = [json.loads(line[6:]) for line in text.split("\n\n") if line]
    assert ev.texts(events) == ["hi", "re: hi"]


async def test_an_agent_module_and_options_from_the_environment(spawn, tmp_path):
    (tmp_path / "mine.py").write_text(
        "async def agent(run_input):\n"
        f"    yield {ev.STARTED}\n"
        "    text = run_input['forwardedProps']['threadkeep']['app']\n"
        "    yield {'type': 'TEXT_MESSAGE_CHUNK', 'messageId': 'a', 'delta': text}\n"
        f"    yield {ev.FINISHED}\n"
    )
    settings = {"THREADKEEP_APP": "shop", "THREADKEEP_HISTORY_LIFECYCLE": "true"}
    keep = await spawn("--agent", "shop=mine:agent", cwd=tmp_path, env=os.environ | settings)
    assert ev.said(await keep.say("U")) == "shop"
    assert len(await keep.messages()) == 4


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--http", "nowhere"], "expected host:port"),
        (["--flush-interval", "100"], "100ms or 100s"),
        (["--agent-header", "hunter2"], "expected 'Name: value'"),
        (["--cors-origin", "*"], "expected one origin"),
        (["--agent", "localhost:8000"], "--agent: expected http://"),
        (["--agent", "missing:agent"], "cannot load missing:agent"),
        (["--database", "postgres://me:hunter2@localhost/db"], "--database: expected mysql://"),
        (["--database", "mysql://me:hunter2@127.0.0.1:1/db"], "cannot set up the database"),
        (["--http", "0.0.0.0:0"], "--auth none"),
    ],
)
async def test_a_bad_option_is_named_without_a_traceback_or_a_secret(tmp_path, flags, named):
    with pytest.raises(RuntimeError) as failure:
        await Process.launch(*flags, cwd=tmp_path)
    assert named in str(failure.value)
    assert "Traceback" not in str(failure.value)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(("part", "command"), [(0, cli.serve), (1, cli.sidecar)])
def test_the_manual_lists_every_option_with_its_default(part, command):
    manual = (ROOT / "docs/options.md").read_text().split("## The sidecar")[part]
    assert "--flush-interval" in CliRunner().invoke(cli.main, ["serve", "--help"]).output
    for option in command.params:
        [row] = [line for line in manual.splitlines() if line.startswith(f"| `{option.opts[0]}`")]
        assert not isinstance(option.default, str) or f"`{option.default}`" in row


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
async def test_an_install_outside_the_checkout_serves(tmp_path, source):
    clone = await copy_checkout(tmp_path / "source")
    if source == "wheel":
        await output(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, clone)
        [target] = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
            await output("git", *step, cwd=clone)
        target = f"git+file://{clone}"
    await output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install"]
    await output(*pip, "--no-compile", "--constraint", ROOT / "constraints.txt", target)
    shutil.rmtree(clone)

    keep = await Process.launch(command=[tmp_path / "env/bin/threadkeep"], cwd=tmp_path)
    try:
        await (await keep.start("hi")).until_said("demo agent")
        assert (tmp_path / ".threadkeep/threadkeep.db").exists()
        assert await has_chat(keep) == bool(shutil.which("npm"))
    finally:
        await keep.close()
