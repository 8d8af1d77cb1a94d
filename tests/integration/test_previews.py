"""A move with a preview's token does what that preview said, or nothing."""

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused


@pytest.fixture
async def keep(host, agent, tmp_path, file):
    keep = await host(workspace=str(tmp_path / "workspace"))
    await keep.say("U1")
    stream, call = await mid_text(keep, agent, message="U2")
    file.write_text("the agent's")
    await call.finish(ev.end("a"))
    await stream.rest()
    return keep


@pytest.fixture
def file(tmp_path):
    return tmp_path / "workspace/default/anonymous/a.txt"


@pytest.fixture(params=["Rollback", "CancelRollback", "SwitchBranch"])
async def move(request, keep):
    if request.param != "Rollback":
        await keep.Rollback(message_id="U2")
    named = {} if request.param == "CancelRollback" else {"message_id": "U2"}
    return lambda **fields: getattr(keep, request.param)(**named, **fields)


async def test_it_goes_through_if_nothing_has_changed_and_can_be_repeated(keep, move, file):
    token, existed = (await move(preview=True)).preview_token, file.exists()
    await keep.UpdateThread(title="No part of the move")
    for _ in range(2):
        await move(preview_token=token, force=True, request_id="r")
        assert file.exists() != existed


async def test_a_file_that_has_changed_is_not_overwritten(keep, move, file):
    file.write_text("listed")
    token, before = (await move(preview=True)).preview_token, await keep.contents()
    file.write_text("never listed")
    with refused("PREVIEW_OUTDATED", naming="files"):
        await move(preview_token=token, force=True)
    assert (file.read_text(), await keep.contents()) == ("never listed", before)


async def test_a_run_that_has_begun_is_not_stopped(keep, agent, move):
    token = (await move(preview=True)).preview_token
    stream, call = await mid_text(keep, agent, message="U3")
    with refused("PREVIEW_OUTDATED", naming="thread"):
        await move(preview_token=token)
    await call.finish(ev.delta("a", " and whole"), ev.end("a"))
    assert ev.said(await stream.rest()) == "partial and whole"
