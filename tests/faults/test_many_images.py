"""A thread of many images, under a cap on memory, beside another user's run."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.support import events as ev
from tests.support.attachments import MIB, bytes_at, photo, showing, sources_in, upload
from tests.support.caps import capped, neighbour


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_200_images_of_3_mb_cost_a_reader_only_their_urls(spawn, agent):
    keep = await spawn()
    agent.plays(*ev.run())
    async with capped(keep, mib=350), neighbour(keep, agent):
        # A few that repeat spare the disk. `make bench` has 200 that differ.
        photos = [photo(n, 3_000_000) for n in range(4)]
        sources = [await upload(keep, each) for each in photos]
        turns = [
            [showing(f"U{n}", sources[n % 4]), ev.assistant(f"A{n}", "ok")] for n in range(200)
        ]
        await keep.say(*(message for turn in turns for message in turn), "last")
        shown = sources_in(await keep.messages())
        assert len(shown) == 200
        assert await bytes_at(keep, shown[-1]) == photos[-1]
        page = await keep.ListMessages(page_size=1000)
        assert (len(page.messages), page.next_page_token) == (401, "")
        assert page.ByteSize() < MIB


async def test_downloads_that_are_never_read_hold_up_nobody_else(spawn, agent):
    keep = await spawn()
    url = urlsplit((await upload(keep, photo(1, 20 * MIB)))["value"])
    theirs = await upload(keep, data := photo(2), userId="another")
    async with capped(keep, mib=400), neighbour(keep, agent):
        stalled = [await asyncio.open_connection(url.hostname, url.port) for _ in range(50)]
        for _, writer in stalled:
            writer.write(f"GET {url.path}?{url.query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        heads = [asyncio.create_task(reader.readline()) for reader, _ in stalled]
        for _, head in zip(range(32), asyncio.as_completed(heads), strict=False):
            assert b"200" in await head
        assert await bytes_at(keep, theirs) == data
        for (_, writer), head in zip(stalled, heads, strict=True):
            head.cancel()
            writer.transport.abort()
        assert len(await bytes_at(keep, url.geturl())) == 20 * MIB
