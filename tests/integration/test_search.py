import asyncio
import json
import random

import pytest

from tests.formats.write import FOLDER
from tests.integration.test_upgrades import restore
from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.attachments import rows
from tests.support.client import refused
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from tests.support.vitess import IS_VITESS
from tests.support.waiting import until
from threadkeep.model.keys import digest
from threadkeep.search import backlog
from threadkeep.store import tables
from threadkeep.store.database import Database


@pytest.fixture(autouse=True)
def quick_indexing(monkeypatch):
    monkeypatch.setattr(backlog, "GATHER_SECONDS", 0.01)


async def indexed(keep):
    async def is_empty():
        return not await rows(keep, tables.search_backlog)

    await until(is_empty)


async def found(keep, query, **fields):
    """Once the index is up to date: the ids on every page."""
    await indexed(keep)
    ids, token = [], ""
    while True:
        page = await keep.ListThreads(query=query, page_token=token, **fields)
        ids += [each.thread_id for each in page.threads]
        if not (token := page.next_page_token):
            return ids


async def finds(keep, query, *thread_ids):
    async def is_so():
        return await found(keep, query) == list(thread_ids)

    await until(is_so)


async def test_all_words_must_be_in_the_thread_and_the_match_says_where(keep, agent):
    agent.plays(*ev.run(*ev.text("a", "Try the Crème brûlée at 北京烤鸭店.")))
    await keep.say(ev.user("U1", "Any dessert?"))
    agent.plays(*ev.run(*ev.text("b", "Enjoy.")))
    await keep.say(ev.user("U2", "Thanks"))
    await keep.say(ev.user("U1", "dessert or cheese"), threadId="other")
    await keep.UpdateThread(title="Friday plans")
    assert await found(keep, "DESSERT") == ["other", "t"]
    for query in ("creme BRULEE", "thanks dessert friday", "烤鸭"):
        assert await found(keep, query) == ["t"]
    assert await found(keep, "cheese thanks") == []

    [thread] = (await keep.ListThreads(query="brulee creme")).threads
    assert (thread.title, thread.match.message_id) == ("Friday plans", "a")
    assert thread.match.snippet == "Try the Crème brûlée at 北京烤鸭店."
    [thread] = (await keep.ListThreads(query="friday")).threads
    assert (thread.match.message_id, thread.match.snippet) == ("", "Friday plans")


async def test_a_query_is_text(keep):
    await keep.say(ev.user("U1", "cats AND dogs"))
    for query in ('"cats', "+cats -dogs", "cats*", "(cats) & dogs:", "cats\0", "%cats%", "and"):
        assert await found(keep, query) == ["t"]
    for query in ("%", "*", "_", "cats OR fish", "' OR 1=1 --", "cat*", "\\"):
        assert await found(keep, query) == []
    assert await found(keep, "  ") == ["t"]
    for query in ("x" * 1025, " ".join(map(str, range(33)))):
        with refused("LIMIT_EXCEEDED"):
            await keep.ListThreads(query=query)
    with refused("INVALID_ARGUMENT", naming="page_token"):
        await keep.ListThreads(query="cats", page_token="nonsense")


async def test_it_finds_nothing_hidden_and_nothing_of_others(host, agent):
    keep = await host(**AUTH)
    keep.headers = bearer(SERVICE_KEY)
    call = ev.call("c", '{"q": "arguments"}')
    agent.plays(*ev.run(*ev.reasoning("r", "thoughts"), *call, ev.result("c", "results")))
    rules = {"id": "s", "role": "system", "content": "rules"}
    await keep.say(rules, "shared", forwardedProps={"userId": "ann", "key": "props"})
    await keep.UpdateThread(user_id="ann", private_metadata_json='{"note": "private"}')
    await keep.say("shared", "bobs", threadId="b", forwardedProps={"userId": "bob"})
    await keep.say("shared", threadId="c", forwardedProps={"userId": "ann", "appName": "other"})
    keep.headers = signed("ann")
    assert await found(keep, "shared") == ["t"]
    for word in ("rules", "thoughts", "arguments", "results", "props", "private", "bobs"):
        assert await found(keep, word) == []


async def test_it_follows_the_branch_the_title_and_a_deletion(keep):
    for word in ("first", "second"):
        await keep.say(word)
    await keep.UpdateThread(title="old name")
    await indexed(keep)

    async def lagging(query):
        return [each.thread_id for each in (await keep.ListThreads(query=query)).threads]

    # Even while the index lags, it finds nothing that is gone.
    async with keep.core.database.shard_of(digest("default", "anonymous")).upkeep_lock:
        await keep.Rollback(message_id="second")
        await keep.UpdateThread(title="new name")
        assert [await lagging(each) for each in ("first", "second", "old")] == [["t"], [], []]
    await keep.say("third")
    assert [await found(keep, each) for each in ("second", "third new")] == [[], ["t"]]
    await keep.CancelRollback()
    assert [await found(keep, each) for each in ("second first", "third")] == [["t"], []]

    await keep.DeleteThread()
    assert await lagging("first") == []

    async def is_gone():
        return not await rows(keep, tables.search_runs)

    await until(is_gone)
    assert [row[-1] for row in await rows(keep, tables.search_threads)] == [b""]
    await keep.say("fourth")
    assert [await found(keep, each) for each in ("first", "fourth")] == [[], ["t"]]


async def test_a_stopped_answer_and_a_title_set_in_mid_run_are_found(keep, agent):
    await mid_text(keep, agent, "unfinished")
    await keep.UpdateThread(title="Renamed")
    assert await found(keep, "renamed") == ["t"]
    await keep.cancel()
    assert await found(keep, "unfinished") == ["t"]


async def test_it_agrees_with_a_plain_scan_of_long_and_short_threads(keep):
    chance, vocabulary = random.Random(1), [f"w{n}" for n in range(3000)]
    weights = [1 / (rank + 1) for rank in range(len(vocabulary))]
    held = {f"t{n}": set() for n in range(40)}
    for batch in range(3):  # Each outgrows its sieve.
        for at, (name, words) in enumerate(held.items()):
            texts = [
                chance.choices(vocabulary, weights, k=20)
                for _ in range(300 if at == 7 else at % 9 + 1)
            ]
            words.update(*texts)
            said = [{"message": ev.user(f"{batch}-{n}", " ".join(t))} for n, t in enumerate(texts)]
            await keep.AddMessages(thread_id=name, messages=said, title="x")
        await indexed(keep)
    newest_first = [each.thread_id for each in (await keep.ListThreads()).threads]
    for _ in range(40):
        words = chance.choices(vocabulary[: chance.choice([30, 3000])], k=chance.choice([1, 2, 3]))
        expected = [name for name in newest_first if held[name].issuperset(words)]
        assert await found(keep, " ".join(words), page_size=7) == expected


async def test_the_end_of_a_huge_message_is_found(keep):
    text = " ".join(f"n{n % 50_000}" for n in range(1_000_000)) + " needle"
    await keep.AddMessages(messages=[{"message": ev.user("U1", text)}])
    assert await found(keep, "needle n49999") == ["t"]


async def test_filters_work_with_and_without_a_query(keep, agent):
    for name in ("a", "b", "c"):
        await keep.say("hello", threadId=name)
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message='"status":"succeeded"'))
    await keep.say("hello", threadId="d")
    await keep.UpdateThread(thread_id="a", metadata_json='{"team": "é", "n": 1, "on": true}')
    await keep.UpdateThread(thread_id="b", metadata_json='{"x": {"team": "é"}, "on": 1}')
    await keep.UpdateThread(thread_id="c", archived=True, private_metadata_json='{"team": "é"}')
    for query in ("", "hello"):
        assert await found(keep, query, status="RUN_STATUS_FAILED") == ["d"]
        for wanted in ('{"team": "\\u00e9"}', '{"n": 1.0, "team": "é"}', '{"on": true}'):
            assert await found(keep, query, metadata_json=wanted) == ["a"]
        assert await found(keep, query, metadata_json='{"team": "é", "n": 2}') == []
        assert await found(keep, query, archived=True) == ["c"]
        assert await found(keep, query, archived=False, page_size=1) == ["d", "b", "a"]
    assert (await found(keep, ""), await found(keep, "hello")) == (list("dba"), list("dcba"))
    with refused("INVALID_ARGUMENT", naming="metadata_json"):
        await keep.ListThreads(metadata_json="[]")


async def test_what_was_stored_with_search_off_is_indexed_later(host):
    first = await host()
    await first.say("early")
    await indexed(first)
    await first.stop()
    without = await host(search=False)
    await asyncio.gather(*(without.say("later", threadId=f"t{n}") for n in range(250)))
    await without.say("more")
    with refused("INVALID_ARGUMENT", naming="--no-search"):
        await without.ListThreads(query="later")
    await without.stop()
    keep = await host()
    await finds(keep, "early more", "t")

    async def has_all():
        return len(await found(keep, "later", page_size=200)) == 250

    await until(has_all)


@pytest.mark.skipif(IS_VITESS, reason="its database is migrated already")
@pytest.mark.parametrize("schema", ["0001", "0003", "0004"])
async def test_what_an_earlier_version_stored_is_indexed(host, database_url, schema):
    database = Database(database_url)
    async with database.engine.connect() as connection:
        await connection.run_sync(restore, json.loads((FOLDER / f"{schema}.json").read_text()))
    await database.close()
    keep = await host()
    await finds(keep, "named answer u2b", "branched")
    assert await found(keep, "named u2") == []
