import base64
import os
import random
import shutil

import pytest
from sqlalchemy import select

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import refused
from tests.support.files import change, declaring, edit, tree, workspace_of
from tests.support.waiting import until
from threadkeep.agents import demo
from threadkeep.store import tables
from threadkeep.v1.files_pb2 import FileAction

BINARY = random.Random(1).randbytes(2_500_000)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "workspace/default/anonymous").mkdir(parents=True)
    return path


@pytest.fixture
async def keep(host, folder):
    return await host(workspace=str(folder.parents[1]), max_file_mib=3, workspace_ignore=["*.log"])


def told(response):
    """Each file's action, marked ! for a conflict, and ? if it is not carried out."""
    return {
        f.path: FileAction.Name(f.action)[12:] + "!" * f.conflict + "?" * (not f.applied)
        for f in response.files
    }


async def test_tool_results_alone_give_files_that_follow_the_head(host, agent):
    keep = await host()
    binary = {
        "path": "./logo.png",
        "content": base64.b64encode(b"\0\xff").decode(),
        "encoding": "base64",
    }
    bad = [{"path": path, "content": "x"} for path in ("../up", "/etc/x", ".env")] + [
        {"path": "listed"}
    ]
    in_metadata = ev.result("m") | {"metadata": {"files": [{"path": "empty", "content": ""}]}}
    agent.plays(
        *ev.run(declaring({"path": "a/é.txt", "content": "one"}, binary, *bad), in_metadata)
    )
    await keep.say("U1", runId="first")
    first = {"a/é.txt": b"one", "empty": b"", "logo.png": b"\0\xff"}

    stream, call = await mid_text(keep, agent, message="U2")
    await call.send(
        declaring({"path": "a/é.txt", "content": "two"}, {"path": "logo.png", "deleted": True})
    )
    await stream.until("TOOL_CALL_RESULT")
    second = {"a/é.txt": b"two", "empty": b""}
    assert await keep.files() == second
    await keep.cancel()
    assert await (await host()).files() == second
    assert await keep.files(run_id="first") == first
    assert told(await keep.Rollback(message_id="U2")) == {"a/é.txt": "MODIFY", "logo.png": "CREATE"}
    assert await keep.files() == first


async def test_a_rollback_undoes_creations_edits_and_deletions(keep, agent, folder):
    mine = {"mine.txt": b"the user's first version", "run.sh": b"#!/bin/sh", "idle": b"untouched"}
    change(folder, mine)
    (folder / "run.sh").chmod(0o755)
    await edit(
        keep, agent, "U1", {"mine.txt": b"edited", "run.sh": None, "new/deep/big.bin": BINARY}
    )
    after = tree(folder)
    expected = {"mine.txt": "MODIFY", "run.sh": "CREATE", "new/deep/big.bin": "DELETE"}
    assert told(await keep.Rollback(message_id="U1", preview=True)) == expected
    assert (tree(folder), await keep.contents()) == (after, ["U1"])
    assert told(await keep.Rollback(message_id="U1")) == expected
    assert tree(folder) == mine
    assert os.access(folder / "run.sh", os.X_OK)
    assert not (folder / "new").exists()
    await keep.CancelRollback()
    assert tree(folder) == after


@pytest.mark.parametrize("seed", range(4))
async def test_the_workspace_is_always_the_tree_of_the_head(keep, agent, folder, seed):
    chance, paths = random.Random(seed), ["a", "b", "d", "d/x", "d/e/y", "f/z"]
    change(folder, start := {"a": b"first", "f/z": b"first"})
    # For each run: its parent, its message and the files after it. None is the root.
    runs, head, undo = {None: (None, None, start)}, None, []

    def branch(run):
        return [*branch(runs[run][0]), run] if run else []

    async def take_turn(name, parent, message):
        files = dict(runs[parent][2])
        for path in chance.sample(paths, chance.randint(0, 3)):
            in_the_way = [p for p in files if p.startswith(f"{path}/") or path.startswith(f"{p}/")]
            for gone in [path, *in_the_way]:
                files.pop(gone, None)
            if chance.random() < 0.75:
                files[path] = chance.choice([b"", b"same", b"size", name.encode()])

        def script(run_input):
            assert tree(folder) == runs[parent][2]
            for entry in set(folder.iterdir()) - {folder / ".threadkeep-id"}:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            change(folder, files)
            return ev.run()

        agent.script = script
        assert (await keep.say(message, runId=name))[-1]["type"] == "RUN_FINISHED"
        runs[name] = (parent, message, files)
        return name

    for step in range(40):
        name, roll = f"r{step}", chance.random()
        if roll < 0.4 or len(runs) == 1:
            head = await take_turn(name, head, ev.user(name))
        elif roll < 0.55 and head:
            parent, message, _ = runs[old := chance.choice(branch(head))]
            head = await take_turn(
                name, parent, message if old == head else message | {"content": name}
            )
        elif roll < 0.75 and head:
            parent, message, _ = runs[chance.choice(branch(head))]
            await keep.Rollback(message_id=message["id"])
            head, undo = parent, [*undo, head]
        elif roll < 0.87 and undo:
            await keep.CancelRollback()
            head = undo.pop()
        else:
            await keep.SwitchBranch(run_id=(through := chance.choice(list(runs)[1:])))
            head, undo = [run for run in runs if through in branch(run)][-1], []
        assert tree(folder) == await keep.files() == runs[head][2]


async def test_another_threads_work_is_reported_and_not_lost(keep, agent, folder):
    await edit(keep, agent, "U1", {"a": b"one's"})
    await edit(keep, agent, "U1", {"b": b"two's", "a": b"two's"}, threadId="two")
    assert told(await keep.Rollback(message_id="U1")) == {"a": "DELETE!?"}
    assert tree(folder) == {"a": b"two's", "b": b"two's"}

    forced = await keep.CancelRollback(force=True)
    assert (told(forced), tree(folder)) == ({"a": "MODIFY!"}, {"a": b"one's", "b": b"two's"})
    [saved] = (await keep.ListFiles(overwritten=True)).files
    assert (saved.hash, await keep.read(hash=saved.hash)) == (forced.files[0].saved_hash, b"two's")


async def test_a_change_between_runs_or_in_an_overlapping_one_is_a_conflict(keep, agent, folder):
    await edit(keep, agent, "U1", {"between": b"1"})
    change(folder, {"between": b"the user's"})
    await edit(keep, agent, "U2", {"between": b"2"})
    stream, call = await mid_text(keep, agent, message="U3")
    await edit(keep, agent, "U1", {"theirs": b"x"}, threadId="two")
    change(folder, {"ours": b"x"})
    await call.finish(ev.end("a"), declaring({"path": f"{folder}/ours", "content": "x"}))
    await stream.rest()
    expected = {"between": "DELETE!?", "theirs": "DELETE!?", "ours": "DELETE"}
    assert told(await keep.Rollback(message_id="U1")) == expected
    assert tree(folder) == {"between": b"2", "theirs": b"x"}


async def test_regenerating_reports_conflicts_in_its_stream(keep, agent, folder):
    await edit(keep, agent, "U1", {"a": b"1", "b": b"1"})
    change(folder, {"a": b"the user's"})
    agent.plays(*ev.run())
    assert ev.only("CUSTOM", await keep.say("U1"))["value"] == ["a"]
    assert tree(folder) == {"a": b"the user's"}


async def test_listing_merges_the_workspace_and_outlives_it(keep, agent, folder):
    await edit(keep, agent, "U1", {f"f{n}": b"stored" for n in range(5)})
    change(folder, {"f0": b"changed since", "f10": b"new"})
    stored = {f"f{n}": b"stored" for n in range(5)}
    assert await keep.files() == stored | {"f10": b"new"}
    paths, token = [], ""
    while token or not paths:
        page = await keep.ListFiles(page_size=2, page_token=token)
        paths, token = paths + [file.path for file in page.files], page.next_page_token
    assert paths == ["f0", "f1", "f10", "f2", "f3", "f4"]
    shutil.rmtree(folder.parents[1])
    assert await keep.files() == stored
    assert await edit(keep, agent, "U2", {}) == stored


async def test_what_is_ignored_or_too_large_is_never_read_or_touched(keep, agent, folder):
    hidden = [
        ".git/HEAD",
        ".env.local",
        "web/node_modules/x",
        ".venv/x",
        "py/pyvenv.cfg",
        "py/x",
        "a.log",
    ]
    written = dict.fromkeys(hidden, b"secret") | {"large": BINARY * 2}
    await edit(keep, agent, "U1", written)
    assert await keep.files() == {"large": None}
    for path in hidden:
        with refused("FILE_NOT_FOUND", "NOT_FOUND"):
            await keep.read(path)
    with refused("LIMIT_EXCEEDED", naming="3 MiB"):
        await keep.read("large")
    assert told(await keep.Rollback(message_id="U1", force=True)) == {"large": "DELETE!?"}
    assert tree(folder) == written


async def test_no_path_or_link_leads_out_of_the_folder(keep, agent, folder, tmp_path):
    change(outside := tmp_path / "outside", {"x": b"secret"})
    await edit(keep, agent, "U1", {"dir/x": b"1", "file": b"1"})
    await edit(keep, agent, "U2", {"dir/x": b"2", "file": b"2"})
    shutil.rmtree(folder / "dir")
    (folder / "file").unlink()
    for name, target in {
        "dir": outside,
        "file": outside / "x",
        "link": outside / "x",
        "out": outside,
    }.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    for path in (
        "../../../outside/x",
        str(outside / "x"),
        "a/../../x",
        "..\\x",
        "",
        "link",
        "out/x",
        "pipe",
    ):
        with refused("INVALID_ARGUMENT", "INVALID_ARGUMENT", "path: "):
            await keep.read(path)
    assert b"secret" not in (await keep.files()).values()
    rolled = await keep.Rollback(message_id="U2", force=True)
    assert told(rolled) == {"dir/x": "CREATE!?", "file": "MODIFY!?"}
    assert tree(outside) == {"x": b"secret"}


async def test_every_user_id_has_a_folder_of_its_own(keep, agent, folder):
    users = ["../x", "..", ".", "a/b", "a%2Fb", "%2E%2E", "é" * 200, "é" * 201]
    for user in users:
        assert (
            await edit(keep, agent, "U", {"f": user.encode()}, forwardedProps={"userId": user})
            == {}
        )
        assert os.path.dirname(workspace_of(agent.inputs[-1])) == str(folder.parent)  # noqa: PTH120
    assert len(list(folder.parent.glob("*/f"))) == len(users)


async def test_a_browser_gets_a_download(keep, agent):
    await edit(keep, agent, "U1", {'a/"x"\n.html': b"<script>alert(1)</script>"})
    async with keep.session.get(
        f"{keep.url}/files", params={"threadId": "t", "path": 'a/"x"\n.html'}
    ) as response:
        assert await response.read() == b"<script>alert(1)</script>"
        assert response.content_type == "application/octet-stream"
        assert (
            response.headers["Content-Disposition"]
            == "attachment; filename*=UTF-8''%22x%22%0A.html"
        )
        assert response.headers["X-Content-Type-Options"] == "nosniff"


async def test_deleting_a_thread_frees_what_only_it_used(keep, agent):
    await edit(keep, agent, "U1", {"a": b"both", "b": b"only"})
    await edit(keep, agent, "U1", {"c": b"both"}, threadId="two")
    [*_, only] = (await keep.ListFiles(run_id=agent.inputs[0]["runId"])).files
    await keep.DeleteThread()
    with refused("FILE_NOT_FOUND"):
        await keep.read(hash=only.hash)

    async def rows():
        return [
            len(await keep.core.database.execute(select(t)))
            for t in (tables.blobs, tables.edits, tables.runs)
        ]

    async def is_freed():
        return await rows() == [1, 1, 1]

    await until(is_freed)
    assert await keep.read("c", thread_id="two") == b"both"


@pytest.mark.parametrize("has_workspace", [True, False])
async def test_the_demo_agent_writes_and_edits(host, folder, monkeypatch, has_workspace):
    monkeypatch.setattr(demo, "_SECONDS_PER_WORD", 0)
    keep = await host(agent=[], workspace=str(folder.parents[1]) if has_workspace else None)
    for message in ("note one", "note two"):
        await keep.say(message)
    assert await keep.files() == {"notes.md": b"- note one\n- note two\n"}
    await keep.Rollback(message_id="note two")
    assert await keep.files() == {"notes.md": b"- note one\n"}
    assert tree(folder) == (await keep.files() if has_workspace else {})
