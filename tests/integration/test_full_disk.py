"""A data directory with little room: a rollback restores the files, or says that it cannot."""

import errno
import random
import shutil
from types import SimpleNamespace

import pytest

from tests.integration.test_files import told
from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.files import change, edit, tree
from threadkeep.files.shadow import Shadow
from threadkeep.workspaces.local import LocalFolder

KIB = 1024


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Makes the folder of the instances act as a disk of `size` bytes."""
    disk, write = SimpleNamespace(size=2000 * KIB, is_honest=True), Shadow._write

    def free():
        while True:
            try:
                return disk.size - sum(map(len, tree(tmp_path / "instances").values()))
            except FileNotFoundError:
                continue

    def write_if_it_fits(shadow, name, data):
        if len(data) > free():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(shadow, name, data)

    def usage(_):
        return SimpleNamespace(free=free() if disk.is_honest else 2**40)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(Shadow, "_write", write_if_it_fits)
    disk.free = free
    return disk


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "workspace/default/anonymous"


@pytest.fixture
async def keep(host, folder):
    return await host(workspace=str(folder.parents[1]))


def bulk(seed, count=40):
    return {f"f{n}": random.Random(f"{seed} {n}").randbytes(100 * KIB) for n in range(count)}


async def test_one_users_workspace_leaves_room_for_anothers(keep, agent, folder, disk):
    change(folder, before := {"a": b"before" * 30_000})
    stream, call = await mid_text(keep, agent)
    change(folder.with_name("greedy"), bulk(0))
    await mid_text(keep, agent, forwardedProps={"userId": "greedy"})
    assert disk.size // 3 < disk.free() < disk.size * 2 // 3

    change(folder, {"a": b"after" * 30_000, "b": b"new"})
    await call.finish(ev.end("a"))
    await stream.rest()
    assert told(await keep.Rollback(message_id="U1")) == {"a": "MODIFY", "b": "DELETE"}
    assert tree(folder) == before


async def test_idle_copies_make_way(keep, agent, folder, disk):
    for user in "abcdef":
        await edit(keep, agent, "U1", bulk(user, 5), forwardedProps={"userId": user})
    change(folder, before := bulk("before", 6))
    await edit(keep, agent, "U1", dict.fromkeys(before))
    await keep.Rollback(message_id="U1")
    assert tree(folder) == before


@pytest.mark.parametrize("is_honest", [True, False], ids=["full", "over its quota"])
async def test_with_no_room_at_all_only_what_was_never_stored_is_lost(
    keep, agent, folder, disk, is_honest
):
    disk.size, disk.is_honest = 0, is_honest
    change(folder, {"old": b"the user's"})
    await edit(keep, agent, "U1", first := {"old": b"1", "new": b"one"})
    await edit(keep, agent, "U2", {"old": b"2", "new": None})
    assert told(await keep.Rollback(message_id="U2")) == {"old": "MODIFY", "new": "CREATE"}
    assert tree(folder) == first

    change(folder, {"new": b"edited"})
    rolled = await keep.Rollback(message_id="U1", force=True)
    assert told(rolled) == {"old": "MODIFY!?", "new": "DELETE!"}
    assert (tree(folder), await keep.read(hash=rolled.files[0].saved_hash)) == (
        {"old": b"1"},
        b"edited",
    )


async def test_files_that_were_left_out_are_copied_once_there_is_room(
    keep, agent, folder, disk, monkeypatch
):
    monkeypatch.setattr("threadkeep.workspaces.local._SETTLING_NS", -(10**9))
    disk.size = 0
    change(folder, before := {"old": b"the user's"})
    await edit(keep, agent, "U1", {})
    disk.size = 100 * KIB
    await edit(keep, agent, "U2", {"old": b"2"})
    await keep.Rollback(message_id="U2")
    assert tree(folder) == before


async def test_a_move_past_a_run_that_was_not_compared_says_so(keep, agent, folder, monkeypatch):
    async def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    stream, call = await mid_text(keep, agent)
    change(folder, {"unseen": b"x"})
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "scan", fail)
        await call.finish(ev.end("a"))
        await stream.rest()
    await edit(keep, agent, "U2", {"seen": b"x"})
    assert await keep.files() == {"unseen": b"x", "seen": b"x"}
    assert told(await keep.Rollback(message_id="U2")) == {"seen": "DELETE"}
    assert told(await keep.Rollback(message_id="U1")) == {".": "MODIFY!?"}
