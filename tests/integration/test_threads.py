"""Listing, renaming and deleting threads."""

import json

from sqlalchemy import select

from tests.support import events as ev
from tests.support.agent import echo
from tests.support.client import refused
from tests.support.waiting import until
from threadkeep.store import tables
from threadkeep.store.database import Database
from threadkeep.v1.threads_pb2 import RUN_STATUS_LIVE, RUN_STATUS_SUCCEEDED


async def test_threads_are_listed_by_their_last_activity(keep, agent):
    for name in "abcde":
        await keep.say(ev.user("U", f"  about\n{name} " + "x" * 100), threadId=name)
    await keep.say("U", forwardedProps={"userId": "someone else"})
    agent.by_hand()
    await keep.start("U2", threadId="b")
    await keep.enqueue("Q", thread_id="b")
    await keep.UpdateThread(thread_id="a", title="Renamed")

    threads, token = [], ""
    while token or not threads:
        page = await keep.ListThreads(page_size=2, page_token=token)
        threads, token = [*threads, *page.threads], page.next_page_token
    assert [thread.thread_id for thread in threads] == list("bedca")
    assert (threads[0].status, threads[0].queue_length) == (RUN_STATUS_LIVE, 1)
    assert (threads[1].status, threads[1].title) == (RUN_STATUS_SUCCEEDED, "about e " + "x" * 72)
    assert threads[-1].title == "Renamed"


async def test_title_and_metadata_change_apart_and_outlast_runs(keep, agent):
    with refused("THREAD_NOT_FOUND", "NOT_FOUND"):
        await keep.UpdateThread(title="x")
    agent.by_hand()
    run = await keep.start("U1")
    await keep.UpdateThread(title="<b>Mine</b>")
    await keep.UpdateThread(metadata_json='{"pinned": true}')
    await (await agent.next_call()).finish(ev.STARTED)
    await run.rest()
    for fields, reason in [
        ({"metadata_json": "[]"}, "INVALID_ARGUMENT"),
        ({"metadata_json": "{"}, "INVALID_ARGUMENT"),
        ({"title": "x" * 2000}, "LIMIT_EXCEEDED"),
    ]:
        with refused(reason, "INVALID_ARGUMENT", next(iter(fields))):
            await keep.UpdateThread(**fields)
    thread = await keep.thread()
    assert (thread.title, json.loads(thread.metadata_json)) == ("<b>Mine</b>", {"pinned": True})


async def test_deleting_removes_all_content_for_good(keep, agent, database_url):
    await keep.say(*(f"secret {n}" for n in range(300)), state={"secret": 1})
    await keep.say("secret 299")
    held = await keep.messages()
    agent.by_hand()
    viewer = await keep.start("secret live")
    await (await agent.next_call()).send(ev.STARTED, ev.start("a"), ev.delta("a", "secret"))
    await viewer.until_said("secret")
    await keep.enqueue("secret queued")

    for _ in range(2):
        forgotten = (await keep.DeleteThread(request_id="once")).agent_thread_ids
        assert sorted(forgotten) == sorted({each["threadId"] for each in agent.inputs})
    assert (await keep.messages(), await keep.state(), await keep.queue()) == ([], {}, [])
    assert not (await keep.ListThreads()).threads
    for command in (keep.GetThread, keep.DeleteThread):
        with refused("THREAD_NOT_FOUND", "NOT_FOUND"):
            await command()

    database = Database(database_url)

    async def is_erased():
        content = (tables.runs, tables.logs, tables.items)
        return not any([await database.execute(select(table)) for table in content])

    await until(is_erased)
    assert "secret" not in str(await database.execute(select(tables.threads)))
    await database.close()

    agent.script = echo
    await keep.say(*held, "secret live", "afresh", state={"secret": 1})
    assert (await keep.contents(), await keep.state()) == (["afresh", "re: afresh"], {})
    assert agent.inputs[-1]["threadId"] not in forgotten
