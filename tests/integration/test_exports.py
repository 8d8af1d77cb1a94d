import json

import pytest

from tests.formats.write import FOLDER, converse, everything
from tests.integration.test_upgrades import holds, restore
from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.attachments import MIB, bytes_at, photo, rows, showing, sources_in
from tests.support.client import fails_with, refused
from tests.support.console import command
from tests.support.files import edit, tree
from tests.support.remains import tables_with
from tests.support.waiting import until
from threadkeep.client import AsyncClient
from threadkeep.store import tables
from threadkeep.store.database import Database


@pytest.fixture
async def elsewhere(host, tmp_path):
    """Starts an instance on a second database."""

    def launch(**options):
        return host(database=f"sqlite:///{tmp_path}/second.db", **options)

    return launch


async def export(keep, user="anonymous"):
    """Each thread's lines, by its id."""
    stream = keep.ExportUser(user_id=user)
    await stream.rest()
    opening, *lines, closing = "".join(each.text for each in stream.responses).split("\n")[:-1]
    threads = {}
    for line in lines:
        if line.startswith('{"type":"thread"'):
            threads[json.loads(line)["thread_id"]] = own = []
        own.append(line)
    counts = json.loads(opening)["threads"], json.loads(closing)["threads"]
    assert counts == (len(threads), stream.responses[-1].threads_done)
    return threads


async def load(keep, threads, **names):
    async with AsyncClient(keep.grpc_address) as client:
        load = client.admin.import_thread
        return [await load(header, lines, **names) for header, *lines in threads.values()]


@pytest.mark.parametrize("way", ["out", "in"])
async def test_every_kind_of_thread_imports_unchanged(host, elsewhere, agent, way):
    pair = await host(history_metadata=True), await elsewhere()
    first, second = pair if way == "out" else pair[::-1]
    await converse(first, agent)
    await first.SetFeedback(thread_id="branched", message_id="U1", rating=-1, comment="\u2028No")
    await first.UpdateThread(thread_id="varied", private_metadata_json='{"k":1}', archived=True)
    calls, memory, threads = len(agent.inputs), agent.inputs[-3]["threadId"], await export(first)
    assert (await load(second, threads), await load(second, threads)) == ([True] * 4, [False] * 4)
    assert await everything(second) == await everything(first)
    assert await second.thread(thread_id="varied") == await first.thread(thread_id="varied")
    assert await second.ListFeedback() == await first.ListFeedback()
    assert (len(agent.inputs), (await second.GetUsage()).total.runs) == (calls, 0)

    agent.script = echo
    await second.Run(thread_id="waiting", approve=True).rest()
    await until(lambda: len(agent.inputs) == calls + 2)
    assert (agent.inputs[calls]["threadId"], agent.shown[-1]) == (memory, ev.user("Q1"))
    await second.CancelRollback(thread_id="branched")
    await second.say("U3", threadId="branched")
    assert agent.inputs[-1]["state"] == {"k1": 1, "k2": 2}

    async def is_found():
        return (await second.ListThreads(query="named u2")).threads

    await until(is_found)


async def test_what_the_first_release_stored_is_exported_whole(host, elsewhere, tmp_path):
    fixture, url = json.loads((FOLDER / "0002.json").read_text()), f"sqlite:///{tmp_path}/old.db"
    database = Database(url)
    async with database.engine.connect() as connection:
        await connection.run_sync(restore, fixture)
    await database.close()
    first, second = await host(database=url), await host()
    await first.DeleteThread()
    await load(second, await export(first))
    assert holds(await everything(second), fixture["expected"])


@pytest.mark.parametrize("schema", ["0004"])
async def test_what_an_earlier_version_exported_imports_whole(host, schema):
    fixture, keep = json.loads((FOLDER / f"{schema}.json").read_text()), await host()
    await command(keep, "import", "-", typed=fixture["export"])
    await keep.DeleteThread()
    assert holds(await everything(keep), fixture["expected"])


async def test_attachments_and_files_of_every_branch_go_along(host, elsewhere, agent, tmp_path):
    first = await host(workspace=str(tmp_path / "one"), max_file_mib=32)
    second = await elsewhere(workspace=str(tmp_path / "two"), max_file_mib=32)
    large, pictures = photo(0, 21 * MIB), [photo(1, 20 * MIB), photo(2)]
    await edit(first, agent, showing("U1", pictures[0]), {"a": b"one", "empty": b""})
    await edit(first, agent, showing("U2", pictures[1]), {"a": b"two", "large": large}, runId="r2")
    await first.Rollback(message_id="U2")
    assert await load(second, await export(first), user_id="ann") == [True]

    second.headers = {"X-Threadkeep-User": "ann"}
    assert await second.files() == {"a": b"one", "empty": b""}
    await second.CancelRollback()
    assert [
        await bytes_at(second, each) for each in sources_in(await second.messages())
    ] == pictures
    await edit(second, agent, "U3", {})
    assert tree(tmp_path / "two/default/ann") == {"a": b"two", "empty": b"", "large": large}


async def test_a_live_run_keeps_its_text_and_its_queue_stays_put(host, elsewhere, agent):
    first = await host(seal_key=["k" * 32], forward_header=["x-secret"])
    second = await elsewhere()
    await mid_text(first, agent)
    first.headers = {"x-secret": "Xyzzy"}
    await first.enqueue("Q1")

    async def once_flushed():
        return (threads := await export(first)) and "partial" in str(threads) and threads

    threads = await until(once_flushed)
    assert "threadkeep.headers" not in str(threads)
    await load(second, threads)
    await fails_with(second, "INSTANCE_LOST")
    assert (await second.contents(), await second.queue()) == (["U1", "partial"], ["Q1"])
    assert len(agent.inputs) == 1


async def test_an_erased_user_is_restored_as_they_were_exported(keep, agent):
    await keep.say("U1")
    threads = await export(keep)
    await keep.say("U2")
    await keep.EraseUser(user_id="anonymous")
    assert (await load(keep, threads), await load(keep, threads)) == ([True], [False])
    await keep.say("U2")
    assert await keep.contents() == ["U1", "re: U1", "U2", "re: U2"]
    assert agent.inputs[-1]["threadId"] != agent.inputs[0]["threadId"]


async def test_an_unfinished_import_is_resumed_or_deleted_and_harms_no_thread(keep, elsewhere):
    first = await elsewhere()
    for name in ("t", "gone", "taken"):
        await first.say("Xyzzy", threadId=name)
    threads = await export(first)
    for header, *lines in (threads["t"], threads["gone"]):
        await keep.ImportThread(header=header, lines=lines[:2])
    with refused("THREAD_BUSY", naming="import"):
        await keep.say("U2")
    await keep.DeleteThread(thread_id="gone")

    header, *lines = threads["t"]
    for fields, naming in [
        ({"lines": lines[3:], "offset": 3}, "offset"),
        ({"lines": [*lines[:2], *lines[3:]]}, "missing"),
        ({"lines": [*lines[:2], '{"type": "run", "number": 7}']}, "lines[2]"),
        ({"lines": [*lines[:2], "{"]}, "lines[2]"),
    ]:
        with refused("INVALID_ARGUMENT", naming=naming):
            await keep.ImportThread(header=header, **fields)
    await keep.ImportThread(header=header, lines=lines)
    assert await keep.contents() == ["Xyzzy", "re: Xyzzy"]

    await keep.say("Mine", threadId="taken")
    with refused("THREAD_EXISTS"):
        await keep.ImportThread(header=threads["taken"][0], lines=threads["taken"][1:])
    await keep.DeleteThread()

    async def is_gone():
        return not await tables_with(b"Xyzzy", keep.core.database)

    await until(is_gone)


async def test_a_damaged_row_is_worked_out_again_after_the_import(keep, elsewhere, agent):
    agent.plays(*ev.run(ev.set_state("/k", 1), *ev.text("a", "kept")))
    await keep.say("U1")
    await keep.say("U2")
    await keep.core.database.execute(tables.runs.update().values(piece=b"x", state=b"x"))
    second = await elsewhere()
    await load(second, await export(keep))
    await second.Rollback(message_id="U2")
    assert (await second.contents(), await second.state()) == (["U1", "kept"], {"k": 1})
    assert len(await rows(second, tables.runs)) == 2
