"""Attachments by reference: what is stored, what viewers get, and what the agent gets."""

import base64
import json

import pytest
from sqlalchemy import update

from tests.support import events as ev
from tests.support.agent import mid_text, without_tags
from tests.support.attachments import (
    MIB,
    bytes_at,
    data_url,
    encoded,
    fetch,
    inline,
    photo,
    rows,
    showing,
    sources_in,
    stored_bytes,
    upload,
)
from tests.support.client import SseStream, refused
from tests.support.oracle import VERSIONS
from tests.support.waiting import until
from threadkeep import limits
from threadkeep.api.handlers import mapping
from threadkeep.store import tables

ONE, TWO = photo(1), photo(2, 2 * MIB + 1)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def brief(agent):
    agent.plays(*ev.run(*ev.text("a", "seen")))


async def test_the_agent_gets_bytes_viewers_get_urls_and_each_is_stored_once(keep, agent):
    first, second = showing("U1", ONE, TWO), showing("U2", TWO)
    await keep.say(first)
    await keep.say(first, second)
    assert without_tags(agent.inputs[0]) == [first]
    assert [agent.shown[0], agent.shown[-1]] == [first, second]
    assert "Transfer-Encoding" not in agent.headers[-1]
    sources = sources_in(await keep.messages())
    assert {(each["type"], each["mimeType"]) for each in sources} == {("url", "image/png")}
    assert [await bytes_at(keep, each) for each in sources] == [ONE, TWO, TWO]
    assert await stored_bytes(keep) < 1.02 * len(ONE + TWO)


@on_sqlite
async def test_only_data_over_256_kib_is_taken_out_and_never_text(host, agent):
    keep = await host(context_kib=0)
    small, large = photo(1, 256 * 1024), photo(1, 256 * 1024 + 1)
    said = [showing("U1", small, large), ev.user("U2", encoded(large))]
    said += [ev.user("U3", data_url(large)), ev.user("U4", [{"type": "text", "text": "x" * MIB}])]
    agent.plays(*ev.run(*ev.text("a", encoded(large)), ev.result("c", data_url(large))))
    await keep.say(*said)
    assert agent.shown == said
    messages = await keep.messages()
    assert [each["type"] for each in sources_in(messages)] == ["data", "url"]
    assert messages[1:4] == said[1:]
    assert ev.contents(messages[4:]) == [encoded(large), data_url(large)]


@on_sqlite
@pytest.mark.parametrize("version", VERSIONS)
async def test_a_stock_client_sends_six_photos_of_4_mib_one_a_turn(keep, agent, oracle, version):
    client, photos = oracle.client(version), [photo(n, 4 * MIB) for n in range(6)]
    for number, data in enumerate(photos):
        result = await client.run(keep.url, message := showing(f"U{number}", data))
        assert agent.shown[-1] == message
        assert len(json.dumps(result["messages"])) < 10_000
        agent.inputs.clear()
    result = await client.run(keep.url, ev.user("text"))
    assert agent.shown[-3:-2] == [message]
    assert [each["role"] for each in result["messages"]] == ["user", "assistant"] * 7
    assert [await bytes_at(keep, each) for each in sources_in(result["messages"])] == photos
    assert await stored_bytes(keep) < 1.01 * 24 * MIB


@on_sqlite
async def test_every_spelling_of_an_attachment_is_taken_out(keep, agent):
    def image(source):
        return {"type": "image", "source": source}

    as_url = image({"type": "url", "value": data_url(ONE, "image/png;a=é b")})
    spellings = [
        base64.encodebytes(TWO).decode(),
        base64.urlsafe_b64encode(TWO).decode().rstrip("="),
        data_url(TWO),
    ]
    binary = {"type": "binary", "mimeType": "image/png", "data": encoded(ONE)}
    odd = [image(inline(b"") | {"value": each}) for each in spellings]
    await keep.say(ev.user("U1", [as_url, binary, *odd]))
    assert agent.shown[0]["content"] == [as_url, image(inline(ONE)), *[image(inline(TWO))] * 3]
    found = [await bytes_at(keep, each) for each in sources_in(await keep.messages())]
    assert found == [ONE, ONE, TWO, TWO, TWO]


@on_sqlite
async def test_a_resent_url_equals_its_bytes_even_expired_or_at_another_address(keep, agent):
    await keep.say(first := showing("U1", ONE))
    [source] = sources_in(await keep.messages())
    old = source["value"].replace("expires=1", "expires=").replace(keep.url, "https://old.invalid")
    await keep.say(showing("U1", source | {"value": old}))  # Regenerates, and edits nothing.
    await keep.say(showing("U2", {"type": "url", "value": old}))
    assert without_tags(agent.inputs[1]) == [first]
    assert agent.shown[-1] == showing("U2", ONE)
    with refused("STALE_REQUEST"):
        await keep.say(showing("U1", source))
    with refused("STALE_REQUEST"):
        await keep.say(first)

    # To a thread that does not hold them, it is a URL like any other. And text is text.
    await keep.say(elsewhere := showing("U1", source), threadId="other")
    assert agent.shown == [elsewhere]
    await keep.say(pasted := ev.user("U3", source["value"]))
    assert agent.shown[-1] == pasted


@on_sqlite
async def test_a_side_run_gets_the_bytes_of_its_own_users_urls_and_stores_nothing(keep, agent):
    async def suggest(**body):
        body |= {"threadId": "suggestions", "messages": [showing("U1", source), showing("U2", ONE)]}
        return await SseStream(await keep.post("/agent/default/suggest", body)).rest()

    source = await upload(keep, TWO)
    agent.script = lambda run_input: ev.run(ev.state({"copy": run_input["messages"]}))
    copied, own = sources_in(ev.only("STATE_SNAPSHOT", await suggest())["snapshot"]["copy"])
    assert sources_in(agent.shown) == [inline(TWO), inline(ONE)]
    assert (await bytes_at(keep, copied), own) == (TWO, inline(ONE))
    assert len(await rows(keep, tables.attachments)) == 1
    await suggest(forwardedProps={"userId": "another"})
    assert sources_in(agent.shown)[0] == source


@on_sqlite
async def test_what_only_looks_like_a_reference_reaches_nothing(keep, agent):
    source = await upload(keep, ONE, threadId="other")
    name = source["value"].partition("?")[0][-64:]
    fake = {"type": "url", "value": f"threadkeep-attachment:1/{name}/{len(ONE)}/source/image%2Fpng"}
    await keep.say(message := showing("U1", fake))
    assert agent.shown == [message]
    assert (await fetch(keep, sources_in(await keep.messages())[0]["value"])).status == 404


@on_sqlite
async def test_an_agent_that_copies_every_photo_into_state_and_snapshots(keep, agent, oracle):
    """As LangGraph does. In the end, one of its events is larger than any request may be."""
    remembered = {}

    def restate(run_input):
        remembered.update({m["id"]: m for m in run_input["messages"] if m["role"] == "user"})
        values = [each["value"] for each in sources_in(remembered.values())]
        state = {"urls": [f"data:image/png;base64,{each}" for each in values], "plain": values}
        return ev.run(ev.state(state), ev.snapshot(*remembered.values()))

    agent.script = restate
    client, photos = oracle.client(), [photo(n, 5 * MIB) for n in range(3)]
    for number, data in enumerate(photos):
        result = await client.run(keep.url, showing(f"U{number}", data))
        assert result["ending"]["type"] == "RUN_FINISHED"
    assert agent.inputs[-1]["state"] == {
        "urls": [*map(data_url, photos[:2])],
        "plain": [*map(encoded, photos[:2])],
    }
    assert len(json.dumps(result)) < 10_000
    for urls in (await keep.state()).values():
        assert [await bytes_at(keep, url) for url in urls] == photos
    assert await stored_bytes(keep) < 1.01 * 15 * MIB


@on_sqlite
async def test_what_an_agent_makes_is_taken_out_before_the_limits_apply(keep, agent):
    large = photo(3, 9 * MIB)
    parts = [{"type": "image", "source": inline(large)}]
    agent.plays(
        *ev.run(*ev.call("c", "{}"), ev.result("c", parts), ev.set_state("/a", data_url(ONE)))
    )
    events = await keep.say("U1")
    assert (
        await bytes_at(keep, ev.only("TOOL_CALL_RESULT", events)["content"][0]["source"]) == large
    )
    assert await bytes_at(keep, ev.only("STATE_DELTA", events)["delta"][0]["value"]) == ONE
    agent.plays(*ev.run())
    await keep.say("U2")
    assert (agent.shown[2]["content"], agent.inputs[-1]["state"]) == (parts, {"a": data_url(ONE)})


@on_sqlite
@pytest.mark.parametrize("new", [b"small", ONE, TWO], ids=["small", "held", "large"])
async def test_an_agent_may_patch_the_value_of_a_source_in_its_state(keep, agent, oracle, new):
    client = oracle.client()
    agent.plays(*ev.run(ev.state({"a": inline(photo(3))}), ev.set_state("/a/value", encoded(new))))
    shown = (await client.run(keep.url, showing("U1", ONE)))["state"]["a"]
    assert shown == inline(new) or await bytes_at(keep, shown) == new
    await keep.say("U2")
    assert agent.inputs[-1]["state"] == {"a": inline(new)}


@on_sqlite
async def test_a_callers_state_loses_its_attachments_and_the_caller_is_told(keep, agent):
    state = {"scan": data_url(large := photo(3, 9 * MIB)), "source": inline(ONE)}
    told = ev.only("STATE_SNAPSHOT", await keep.say("U1", state=state))["snapshot"]
    assert [await bytes_at(keep, each) for each in told.values()] == [large, ONE]
    assert "STATE_SNAPSHOT" not in ev.kinds(await keep.say("U2", state=told))
    assert [each["state"] for each in agent.inputs] == [state, state]


async def test_queued_and_edited_items_hold_references(keep, agent):
    _, call = await mid_text(keep, agent)
    agent.plays(*ev.run())
    queued = await keep.Enqueue(input={"runId": "q", "messages": [showing("Q", ONE)]})
    edited = await keep.EditItem(item_id="q", input={"messages": [showing("Q", TWO)]})
    await keep.EditItem(item_id="q", text="Q")
    watch = keep.WatchThread()
    await watch.read()
    items = [queued.item, edited.item, *(await keep.ListQueue()).items]
    items += watch.responses[0].queue.items
    watch.drop()
    sources = [
        each for item in items for each in sources_in(mapping.to_json(item.input)["messages"])
    ]
    assert [await bytes_at(keep, each) for each in sources] == [ONE, TWO, TWO, TWO]
    waiting = await keep.start(showing("R", ONE), if_busy="enqueue")
    await call.finish(ev.end("a"))
    told = [each["messages"] for each in await waiting.rest() if "messages" in each][-1]
    assert [each["type"] for each in sources_in(told)] == ["url", "url"]
    assert agent.shown[-2:] == [showing("Q", TWO), showing("R", ONE)]


@on_sqlite
async def test_no_stream_or_page_shows_a_reference(keep, agent):
    agent.by_hand()
    sender = await keep.start(showing("U1", ONE), runId="r")
    call = await agent.next_call()
    await call.send(ev.STARTED)
    viewers = [sender, await keep.join(), keep.Snapshot(), keep.WatchThread()]
    for each in viewers:
        await each.until("MESSAGES_SNAPSHOT")
    await call.send(ev.state({"a": data_url(TWO)}))
    for each in viewers:
        state = (await each.until("STATE_SNAPSHOT")).events[-1]["snapshot"]
        assert await bytes_at(keep, state["a"]) == TWO
    await call.finish()
    await sender.rest()
    viewers[-1].drop()
    pages = [await keep.ListMessages(), await keep.ListRunEvents(run_id="r")]
    again = await keep.say(showing("U1", ONE), runId="r")
    for shown in (*(each.events for each in viewers), again, *pages):
        assert "threadkeep-attachment" not in str(shown)
        assert f"{keep.url}/attachments/" in str(shown)


@on_sqlite
async def test_attachments_inline_gives_the_bytes_in_events_that_a_client_takes(keep, oracle):
    said = [showing(f"U{n}", photo(n, 4 * MIB)) for n in range(3)] + [showing("small", ONE)]
    for message in said:
        await keep.say(message, state={"a": data_url(ONE)})
    result = await oracle.client().run(f"{keep.url}/history?attachments=inline")
    assert (result["messages"][::2], result["state"]) == (said, {"a": data_url(ONE)})
    assert ev.texts(await keep.Snapshot(attachments="inline").rest())[::2] == ev.contents(said)
    page = await keep.ListMessages(attachments="inline")
    assert mapping.to_json(page.messages[-2].message) == said[-1]
    page = await keep.ListMessages(attachments="inline", page_token=page.next_page_token)
    assert page.messages[0].message.content_parts.parts[1].source.type == "url"  # Over a page.
    with refused("INVALID_ARGUMENT", 400, "attachments"):
        await keep.history(attachments="bytes")


async def test_an_upload_goes_ahead_of_its_message(keep, agent):
    large = photo(3, limits.ATTACHMENT_BYTES)
    by_http = await upload(keep, large, "video/mp4")
    by_grpc = mapping.to_json((await keep.Upload(data=b"tiny", mime_type="text/plain")).source)
    assert await bytes_at(keep, by_grpc) == b"tiny"
    assert [each.thread_id for each in (await keep.ListThreads()).threads] == ["t"]
    await keep.say(showing("U1", by_http, by_grpc))
    assert agent.shown == [showing("U1", inline(large, "video/mp4"), inline(b"tiny", "text/plain"))]
    assert (await keep.thread()).title == "U1"


@on_sqlite
async def test_what_is_refused_stores_nothing(keep):
    too_large = bytes(limits.ATTACHMENT_BYTES + 1)
    with refused("LIMIT_EXCEEDED", 413, "20 MiB"):
        await upload(keep, too_large)
    with refused("LIMIT_EXCEEDED", naming="20 MiB"):
        await keep.Upload(data=too_large, mime_type="image/png")
    with refused("LIMIT_EXCEEDED", 413, "20 MiB"):
        await keep.say(showing("U1", too_large))
    with refused("INVALID_ARGUMENT", 400, "data"):
        await upload(keep, b"")
    with refused("INVALID_ARGUMENT", naming="mime_type"):
        await keep.Upload(data=ONE)
    with refused("INVALID_ARGUMENT", 400, "threadId"):
        await upload(keep, ONE, threadId="")
    with refused("UNSUPPORTED_MEDIA_TYPE", 415, "whole body"):
        await upload(keep, ONE, "multipart/form-data; boundary=x")
    with refused("INVALID_ARGUMENT", 400, "used twice"):
        await keep.say(showing("U1", ONE), showing("U1", TWO))
    keep.headers = {"Origin": "https://other.invalid"}
    with refused("FORBIDDEN", 403):
        await upload(keep, ONE, "text/plain")
    assert await rows(keep, tables.threads) == await rows(keep, tables.blobs) == []


@on_sqlite
async def test_references_cannot_make_a_small_request_huge(keep, agent):
    source = await upload(keep, bytes(4 * MIB))
    failure = (await keep.say(showing("U1", *[source] * 100)))[-1]
    assert (failure["code"], agent.inputs) == ("LIMIT_EXCEEDED", [])
    with refused("LIMIT_EXCEEDED", 413):
        await keep.history(attachments="inline")
    assert len(sources_in(await keep.messages())) == 100


@pytest.mark.parametrize("has_run", [True, False])
async def test_attachments_die_with_their_thread(keep, agent, has_run):
    source = await upload(keep, ONE)
    kept = await upload(keep, ONE, threadId="other")
    if has_run:
        await keep.say(showing("U1", TWO))
    await keep.DeleteThread()
    assert (await fetch(keep, source["value"])).status == 404

    async def is_erased():
        return len(await rows(keep, tables.blobs)) == len(await rows(keep, tables.attachments)) == 1

    await until(is_erased)
    await keep.say(showing("U2", ONE))  # Not even the same bytes bring the URL back.
    assert agent.shown == [showing("U2", ONE)]
    assert (await fetch(keep, source["value"])).status == 404
    assert await bytes_at(keep, kept) == ONE


@on_sqlite
async def test_damaged_bytes_reach_neither_the_agent_nor_a_viewer(keep, agent):
    await keep.say(showing("U1", ONE))
    await keep.core.database.execute(update(tables.blobs).values(data=b"=" + photo(9)))
    assert (await keep.say("U2"))[-1]["code"] == "HISTORY_DAMAGED"
    assert len(agent.inputs) == 1
    response = await fetch(keep, sources_in(await keep.messages())[0]["value"])
    assert (response.status, json.loads(response.data)["code"]) == (500, "HISTORY_DAMAGED")


@on_sqlite
async def test_an_agent_in_the_same_process_gets_the_bytes(host):
    inputs = []

    async def local(run_input):
        inputs.append(run_input)
        for event in ev.run(ev.state({"copy": run_input["messages"]})):
            yield event

    keep = await host(agent=[local])
    await keep.say(showing("U1", TWO))
    assert without_tags(inputs[0]) == [showing("U1", TWO)]
    assert await bytes_at(keep, sources_in((await keep.state())["copy"])[0]) == TWO
