import asyncio
import json

import pytest
from aiohttp import web

from tests.support import events as ev
from tests.support.agent import serving
from tests.support.oracle import DIRECTORY, require_node
from tests.support.programs import require


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


async def page(request):
    return web.Response(text="<!doctype html><title>Chat</title>", content_type="text/html")


async def visit(page_url, keep):
    command = [require_node(), DIRECTORY / "browser.js", require("chromium"), page_url, keep.url]
    browser = await asyncio.create_subprocess_exec(*command, stdout=-1)
    return json.loads((await browser.communicate())[0])


async def test_a_page_that_is_allowed_reloads_in_mid_answer_and_another_is_kept_out(host):
    async with serving(page) as ours, serving(page) as foreign:
        keep = await host(agent=[], cors_origin=[ours.rstrip("/")])
        assert await visit(foreign, keep) == ["TypeError", "TypeError"]
        assert await keep.messages() == []
        before, after = await visit(ours, keep)
    events = [json.loads(block[6:]) for block in after.split("\n\n") if block.startswith("data")]
    assert "RUN_FINISHED" not in before
    assert ev.said(events)
    assert ev.texts(events) == await keep.contents()
