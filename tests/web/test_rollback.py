"""Rollback, branches, and the files that follow them."""

import json

import pytest
from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import echo, mid_text


@pytest.fixture
async def keep(host, tmp_path):
    return await host(workspace=str(tmp_path / "workspace"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "workspace/default/anonymous"


async def write(keep, agent, folder, message, files, *, finishes=True):
    """A turn in which the agent writes to its workspace."""
    agent.by_hand()
    stream = await keep.start(message)
    call = await agent.next_call()
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(content)
    if finishes:
        await call.finish(ev.STARTED)
        await stream.rest()


async def test_later_messages_fade_and_new_ones_go_below_the_divider(keep, chat):
    for message in ("U1", "U2"):
        await keep.say(message)
    second = chat.message("U2")
    offer = chat.button("Roll back", second)
    await expect(offer).to_have_css("opacity", "0")
    await second.focus()
    await expect(offer).to_have_css("opacity", "1")
    await chat.input.focus()
    await second.hover()
    await expect(offer).to_have_css("opacity", "1")
    await offer.click()
    await expect(second).to_have_css("opacity", "0.4")
    await expect(chat.message("U1")).to_have_css("opacity", "1")

    await chat.send("U3")
    await chat.shows("U1", "re: U1", "U2", "re: U2", "U3", "re: U3")
    await chat.has_whole_answer()
    await chat.page.reload()
    await chat.fades("U2", "re: U2")
    parts = (chat.message("re: U2"), chat.button("Cancel rollback"), chat.message("U3"))
    tops = [(await part.bounding_box())["y"] for part in parts]
    assert tops == sorted(tops)

    await chat.click("Cancel rollback")
    await chat.fades("U3", "re: U3")
    assert await keep.contents() == ["U1", "re: U1", "U2", "re: U2"]
    await chat.click("Next branch")
    await chat.fades("U2", "re: U2")
    await chat.click("Switch to it")
    await chat.fades("U3", "re: U3")


async def test_the_divider_that_cancels_is_the_one_whose_messages_come_back(keep, chat):
    await keep.say("U1")
    await keep.Rollback(message_id="U1")
    for message in ("U2", "U3"):
        await keep.say(message)
    await keep.Rollback(message_id="U3")
    await keep.say("U4")
    await keep.CancelRollback()
    await chat.fades("U1", "re: U1", "U4", "re: U4")
    await expect(chat.page.locator(".divider button")).to_have_text(
        ["Cancel rollback", "Switch to it"]
    )


@pytest.mark.parametrize(
    ("button", "left"), [("Roll back", "theirs"), ("Overwrite conflicts", "1")]
)
async def test_files_and_conflicts_are_listed_first(keep, agent, chat, folder, button, left):
    await write(keep, agent, folder, "U1", {"shared.txt": "1"})
    await write(keep, agent, folder, "U2", {"shared.txt": "2", "new.txt": "new"})
    (folder / "shared.txt").write_text("theirs")
    await chat.click("Files")
    for choice in ("Not now", button):
        await chat.click("Roll back", chat.message("U2"))
        changes = chat.dialog.get_by_role("listitem")
        await expect(changes).to_have_text(["shared.txtConflictChange", "new.txtDelete"])
        assert (folder / "new.txt").exists()
        await chat.click(choice, chat.dialog)
        await expect(chat.dialog).to_be_hidden()
    await chat.fades("U2")
    await expect(chat.files.get_by_role("listitem")).to_have_text(["shared.txt1 B"])
    assert {file.name: file.read_text() for file in folder.glob("*.txt")} == {"shared.txt": left}


async def test_the_files_of_a_live_run_are_listed_too(keep, agent, chat, folder):
    await write(keep, agent, folder, "U1", {"new.txt": "new"}, finishes=False)
    await chat.click("Roll back", chat.message("U1"))
    await expect(chat.dialog).to_contain_text("This stops the answer")
    await chat.click("Roll back", chat.dialog)
    await expect(chat.dialog.get_by_role("listitem")).to_have_text(["new.txtDelete"])
    assert (folder / "new.txt").exists()
    await chat.click("Roll back", chat.dialog)
    await chat.fades("U1", "Stopped")
    assert not (folder / "new.txt").exists()


@pytest.mark.parametrize("move", ["Roll back", "Cancel rollback"])
async def test_an_answer_is_not_stopped_without_asking(keep, agent, chat, move):
    await keep.say("U1")
    await keep.Rollback(message_id="U1")
    stream, call = await mid_text(keep, agent, message="U2")
    await chat.click(move, chat.message("U2") if move == "Roll back" else None)
    await chat.click("Not now", chat.dialog)
    await call.finish(ev.delta("a", " and whole"), ev.end("a"))
    assert ev.said(await stream.rest()) == "partial and whole"


async def test_a_list_that_has_gone_stale_is_shown_anew(keep, agent, chat, folder):
    await write(keep, agent, folder, "U1", {"a.txt": "1"})
    await chat.click("Roll back", chat.message("U1"))
    await expect(chat.dialog.get_by_role("listitem")).to_have_text(["a.txtDelete"])
    await write(keep, agent, folder, "U2", {"b.txt": "2"})
    await chat.click("Roll back", chat.dialog)
    await expect(chat.dialog.get_by_role("listitem")).to_have_text(["a.txtDelete", "b.txtDelete"])
    assert await keep.contents() == ["U1", "U2"]

    await chat.page.evaluate("location.hash = 'thread=other'")
    await expect(chat.dialog).to_be_hidden()
    assert len(list(folder.glob("*.txt"))) == 2


async def test_retry_lists_the_files_that_it_would_undo(keep, agent, chat, folder):
    await write(keep, agent, folder, "U1", {"new.txt": "new"}, finishes=False)
    await chat.click("Stop")
    await chat.click("Retry")
    await expect(chat.dialog.get_by_role("listitem")).to_have_text(["new.txtDelete"])
    agent.script = echo
    await chat.click("Retry", chat.dialog)
    await chat.shows("U1", "re: U1")
    assert not (folder / "new.txt").exists()


async def test_the_tree_comes_back_after_a_refresh_and_reads_on_a_click(keep, agent, chat):
    files = [
        {"path": "src/main.py", "content": "import this"},
        {"path": "data.bin", "content": "AAEC", "encoding": "base64"},
    ]
    reads = []
    chat.page.on("request", lambda request: "ReadFile" in request.url and reads.append(request))
    await chat.click("Files")
    agent.plays(*ev.run(ev.result("c", json.dumps({"files": files}))))
    await keep.say("U1")
    await expect(chat.files).to_contain_text("data.bin")
    await chat.page.reload()
    await chat.click("src")
    await expect(chat.files).to_contain_text("main.py")
    assert reads == []

    await chat.files.get_by_text("main.py").click()
    await expect(chat.files.locator("pre")).to_have_text("import this")
    await chat.files.get_by_text("data.bin").click()
    await expect(chat.files).to_contain_text("not text")
    async with chat.page.expect_download() as started:
        await chat.click("Download")
    assert (await (await started.value).path()).read_bytes() == b"\0\1\2"
