"""Metadata, archiving, and a list that is kept in step."""

import asyncio
import json
import time

import pytest

from tests.support.client import refused
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from threadkeep.views import thread_list


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(thread_list, "POLL_SECONDS", 0.02)


class List:
    """What a client holds of a stream of WatchThreads."""

    def __init__(self, keep, **fields):
        self.stream, self.titles = keep.WatchThreads(**fields), None

    async def comes_to(self, titles):
        async with asyncio.timeout(20):
            while self.titles != titles:
                assert await self.stream.read()
                told = self.stream.responses[-1]
                held = {} if told.fresh else self.titles
                held |= {each.thread_id: not each.archived and each.title for each in told.threads}
                gone = told.deleted_thread_ids
                self.titles = {
                    name: title for name, title in held.items() if title and name not in gone
                }


async def test_ten_keys_merged_at_once_are_all_kept(host):
    pair = await host(), await host()
    with refused("THREAD_NOT_FOUND"):
        await pair[0].UpdateThread(title="Not yet")
    await asyncio.gather(
        *(
            pair[n % 2].UpdateThread(metadata_json=f'{{"k{n}": {n}}}', merge=True, create=True)
            for n in range(10)
        )
    )
    merged = await pair[0].UpdateThread(metadata_json='{"k0": null}', merge=True, title="Mine")
    assert json.loads(merged.thread.metadata_json) == {f"k{n}": n for n in range(1, 10)}
    with refused("LIMIT_EXCEEDED"):
        await pair[0].UpdateThread(metadata_json=json.dumps({"k": "x" * 16_370}), merge=True)
    await pair[0].UpdateThread(metadata_json='{"only": null}')
    await pair[0].say("U1")
    thread = await pair[1].thread()
    assert (thread.title, thread.metadata_json) == ("Mine", '{"only":null}')


async def test_end_users_neither_see_nor_set_private_metadata(host):
    keep = await host(**AUTH)
    keep.headers = bearer(SERVICE_KEY)
    await keep.UpdateThread(user_id="ann", create=True, private_metadata_json='{"k": "Xyzzy"}')
    keep.headers = signed("ann")
    await keep.say("U1")
    streams = keep.WatchThread(), keep.WatchThreads()
    for stream in streams:
        await stream.read()
    seen = [
        await keep.GetThread(),
        await keep.ListThreads(),
        await keep.UpdateThread(metadata_json="{}"),
        await keep.Rollback(message_id="U1"),
        *(stream.responses for stream in streams),
    ]
    assert "Xyzzy" not in str(seen)
    with refused("FORBIDDEN"):
        await keep.UpdateThread(private_metadata_json="{}")
    keep.headers = bearer(SERVICE_KEY)
    assert (await keep.thread(user_id="ann")).private_metadata_json == '{"k":"Xyzzy"}'


async def test_pages_of_the_largest_threads_fit_a_default_client(keep):
    large = json.dumps({"k": "x" * 16_000})
    for n in range(140):
        await keep.UpdateThread(
            thread_id=f"t{n}", create=True, metadata_json=large, private_metadata_json=large
        )
    for listing in (keep.ListThreads, keep.ListAllThreads):
        first = await listing(page_size=200)
        second = await listing(page_size=200, page_token=first.next_page_token)
        assert (len(first.threads) + len(second.threads), second.next_page_token) == (140, "")


@pytest.mark.parametrize("through", ["the same instance", "another"])
async def test_a_watched_list_stays_in_step(host, through):
    keep = await host()
    other = keep if through == "the same instance" else await host()
    for name in ("old", "a", "b"):
        await other.say(name, threadId=name)
    watched = List(keep, page_size=2)
    await watched.comes_to({"a": "a", "b": "b"})
    assert watched.stream.responses[0].next_page_token
    await other.say("bobs", forwardedProps={"userId": "bob"})
    await other.say("c", threadId="c")
    await other.UpdateThread(thread_id="a", title="Renamed")
    await watched.comes_to({"a": "Renamed", "b": "b", "c": "c"})
    await other.UpdateThread(thread_id="b", archived=True)
    await other.DeleteThread(thread_id="c")
    await watched.comes_to({"a": "Renamed"})
    assert [each.fresh for each in watched.stream.responses].count(True) == 1

    # It never told of this one, and so cannot name it.
    await other.UpdateThread(thread_id="b", archived=False)
    await watched.comes_to({"a": "Renamed", "b": "b"})
    await other.DeleteThread(thread_id="old")
    while not watched.stream.responses[-1].fresh:
        await watched.stream.read()
    assert not watched.stream.responses[-1].next_page_token


async def test_a_watch_ends_with_its_credential_or_its_instance(host):
    keep = await host(**AUTH)
    keep.headers = signed("ann", exp=time.time() + 1.5)
    with refused("UNAUTHENTICATED"):
        await keep.WatchThreads().rest()
    keep.headers = signed("ann")
    stream = keep.WatchThreads()
    await stream.read()
    await keep.core.drain()
    with refused("SHUTTING_DOWN"):
        await stream.rest()
