"""Threads whose attachments are stored inline, as release 0.1.0 stored them."""

import base64
import json

import pytest
from sqlalchemy import update

from tests.support import events as ev
from tests.support.attachments import (
    MIB,
    bytes_at,
    data_url,
    encoded,
    inline,
    photo,
    rows,
    showing,
    sources_in,
    stored_bytes,
)
from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.agui import attachments
from threadkeep.api.handlers import mapping
from threadkeep.store import tables
from threadkeep.store.attachments import Attachments
from threadkeep.store.database import Unavailable

PHOTOS = [photo(n) for n in range(4)]
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
async def older(host, monkeypatch):
    """An instance that takes nothing out. Its `upgrade` gives one that does."""
    monkeypatch.setattr(attachments, "INLINE_BYTES", 100 * MIB)
    old = await host()

    async def upgrade(**options):
        [row] = await rows(old, tables.threads)
        record = json.loads(dict(zip(tables.threads.c.keys(), row, strict=True))["record"])
        del record["is_detached"]
        await old.core.database.execute(
            update(tables.threads).values(record=json.dumps(record).encode())
        )
        assert not await rows(old, tables.attachments)
        await old.stop()
        monkeypatch.undo()
        return await host(**options)

    old.upgrade = upgrade
    return old


def copying(run_input):
    """Keeps each photo in its state in three ways, and answers with one of its own."""
    sources = sources_in(m for m in run_input["messages"] if m["role"] == "user")
    urls = [f"data:image/png;base64,{each['value']}" for each in sources]
    state = {"sources": sources, "urls": urls, "plain": [each["value"] for each in sources]}
    result = ev.result(run_input["runId"], [{"type": "image", "source": inline(PHOTOS[2])}])
    return ev.run(*ev.call(run_input["runId"], "{}"), result, ev.state(state))


async def test_the_first_read_takes_them_out_and_the_agent_is_sent_the_same(older, agent):
    agent.script = copying
    await older.say(showing("U1", PHOTOS[0]), runId="r1")
    await older.say(showing("U2", PHOTOS[1]), runId="r2")
    before = agent.inputs[-1] | {"messages": agent.shown}
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="so that the queue is held"))
    await older.say("U3")
    agent.by_hand()
    await older.start("U4")
    await older.Enqueue(input={"runId": "q", "messages": [showing("Q", PHOTOS[3])]})
    await older.cancel()
    changed = (await older.thread()).update_time
    keep = await older.upgrade()

    found = [await bytes_at(keep, each) for each in sources_in(await keep.messages())]
    assert found == [PHOTOS[n] for n in (0, 2, 1, 2)]
    for shown in (await keep.state()).values():
        assert [await bytes_at(keep, each) for each in shown] == PHOTOS[:2]
    [item] = (await keep.ListQueue()).items
    assert await bytes_at(keep, sources_in(mapping.to_json(item.input)["messages"])[0]) == PHOTOS[3]
    assert len(str(await keep.ListRunEvents(run_id="r2"))) < 20_000
    assert await stored_bytes(keep) < 1.1 * sum(map(len, PHOTOS))
    assert (await keep.thread()).update_time == changed
    with refused("STALE_REQUEST"):  # A tab from before the upgrade edits nothing.
        await keep.say(showing("U1", PHOTOS[0]))

    await keep.Rollback(message_id="U2")
    [source] = (await keep.state())["sources"]
    assert (source["type"], await bytes_at(keep, source)) == ("url", PHOTOS[0])
    agent.plays(*ev.run())
    await keep.say(showing("U2b", PHOTOS[1]))
    assert agent.shown[:-1] == before["messages"][:-1]
    assert agent.inputs[-1]["state"] == before["state"]

    await keep.DeleteThread()

    async def is_erased():
        return not await rows(keep, tables.blobs)

    await until(is_erased)


@on_sqlite
async def test_what_would_not_come_back_exactly_stays_inline(older, agent):
    wrapped = inline(b"") | {"value": base64.encodebytes(PHOTOS[0]).decode()}
    agent.plays(*ev.run())
    await older.say(said := showing("U1", wrapped, PHOTOS[1]))
    keep = await older.upgrade()
    await keep.say("U2")
    assert agent.shown[0] == said
    assert [each["type"] for each in sources_in(await keep.messages())] == ["data", "url"]


@on_sqlite
async def test_a_run_too_large_for_a_piece_loses_them_too(older, agent):
    large = [photo(n, 5 * MIB) for n in range(3)]
    parts = [[{"type": "image", "source": inline(each)}] for each in large]
    agent.plays(*ev.run(*(ev.result(f"c{n}", each) for n, each in enumerate(parts))))
    await older.say("U1")
    keep = await older.upgrade()
    assert [await bytes_at(keep, each) for each in sources_in(await keep.messages())] == large


@on_sqlite
async def test_the_thread_is_whole_while_they_cannot_be_stored(older, agent, monkeypatch):
    async def fail(*_):
        raise Unavailable

    agent.plays(*ev.run(ev.state({"a": data_url(PHOTOS[0]), "b": encoded(PHOTOS[1])})))
    await older.say(said := showing("U1", PHOTOS[0]))
    keep = await older.upgrade()
    monkeypatch.setattr(Attachments, "keep", fail)
    await keep.UpdateThread(title="changed meanwhile")
    assert await keep.messages() == [said]
    monkeypatch.undo()
    assert await bytes_at(keep, sources_in(await keep.messages())[0]) == PHOTOS[0]
    assert (await keep.state())["b"] == encoded(PHOTOS[1])  # It is a copy of no attachment.
