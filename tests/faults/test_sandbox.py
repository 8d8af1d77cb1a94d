"""The example workspace, against a sandbox service that expires, fails and stalls."""

import asyncio
import os

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text, serving
from tests.support.client import refused
from tests.support.files import SandboxService, change, edit, tree
from tests.support.programs import ROOT
from tests.support.waiting import until


@pytest.fixture
async def sandbox(tmp_path, spawn):
    service = SandboxService(tmp_path / "sandboxes")
    async with serving(service.handle) as url:
        options = {"cwd": ROOT, "env": os.environ | {"SANDBOX_URL": url.rstrip("/")}}
        service.spawn = lambda: spawn("--workspace", "examples.http_sandbox:workspace", **options)
        yield service


async def test_an_expired_sandbox_gets_its_files_back_and_nothing_counts_as_deleted(sandbox, agent):
    keep, files = await sandbox.spawn(), {"a": b"1", "d/b": b"\xff"}
    await edit(keep, agent, "U1", files)
    sandbox.expire()
    assert await edit(keep, agent, "U2", {}) == files
    stream, call = await mid_text(keep, agent, message="U3")
    sandbox.expire()
    await call.finish(ev.end("a"))
    await stream.rest()
    assert await keep.files() == files
    assert not (await keep.Rollback(message_id="U2")).files
    assert await edit(keep, agent, "U4", {"a": b"2"}) == files

    sandbox.expire()
    assert not any(file.conflict for file in (await keep.Rollback(message_id="U4")).files)
    assert await edit(keep, agent, "U5", {}) == files


async def test_while_it_is_down_files_are_read_but_not_moved(sandbox, agent):
    keep = await sandbox.spawn()
    await edit(keep, agent, "U1", {"a": b"1"})
    sandbox.is_down = True
    assert await keep.files() == {"a": b"1"}
    with refused("WORKSPACE_UNAVAILABLE", "UNAVAILABLE"):
        await keep.Rollback(message_id="U1")
    assert (await keep.say("U2"))[-1]["code"] == "WORKSPACE_UNAVAILABLE"
    sandbox.is_down = False
    assert await edit(keep, agent, "U3", {}) == {"a": b"1"}


async def test_kill_9_in_mid_restore_finishes_on_restart(sandbox, agent):
    keep = await sandbox.spawn()
    before = {f"f{n}": b"before %d" % n for n in range(30)}
    await edit(keep, agent, "U1", before)
    await edit(keep, agent, "U2", dict.fromkeys([*before, "new"], b"after"))
    change(sandbox.folder(), {"f0": b"the user's"})
    sandbox.writes_left = 10
    rolling = asyncio.ensure_future(keep.Rollback(message_id="U2", force=True))
    await sandbox.stalled.wait()
    await keep.kill()
    await asyncio.gather(rolling, return_exceptions=True)
    assert 0 < list(tree(sandbox.folder()).values()).count(b"after") < 29

    sandbox.writes_left = float("inf")
    successor = await sandbox.spawn()
    await until(lambda: tree(sandbox.folder()) == before)
    [saved] = (await successor.ListFiles(overwritten=True)).files
    assert await successor.read(hash=saved.hash) == b"the user's"
    await successor.CancelRollback()
    assert set(tree(sandbox.folder()).values()) == {b"after"}
