"""Builds the assistant-ui pages, and opens them in a browser at a server's own origin."""

from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.programs import ROOT, lacking, output, require

_PAGE = """<!doctype html><link rel="icon" href="data:,">
<style>.messages { height: 80vh; overflow-y: auto }</style>
<div id="root"></div><script type="module" src="page.js"></script>"""


async def build(folder):
    node = require("node")
    if not (ROOT / "examples/assistant-ui/node_modules").exists():
        lacking("the assistant-ui example's libraries, which `make test` installs,")
    await output(node, Path(__file__).with_name("build.mjs"), folder)
    (folder / "page.html").write_text(_PAGE)
    return folder


async def serve_from(folder, profile):
    """Has /app/ of any origin come from the folder."""

    async def give(route):
        await route.fulfill(path=folder / route.request.url.split("/app/")[1].split("?")[0])

    await profile.route("**/app/**", give)


class Tab:
    def __init__(self, page):
        self.page = page
        page.set_default_timeout(20_000)
        self.input = page.get_by_role("textbox", name="Message", exact=True)
        self.editor = page.get_by_role("textbox", name="Edited message")
        self.messages = page.get_by_role("article")
        self.alert = page.get_by_role("alert")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def send(self, text):
        await self.input.fill(text)
        await self.button("Send").click()

    async def edit(self, number, text):
        await self.button("Edit").nth(number).click()
        await self.editor.fill(text)
        await self.button("Save").click()

    async def shows(self, *texts):
        await expect(self.messages).to_have_text(list(texts))

    async def rests_at(self, *texts):
        await self.shows(*texts)
        await expect(self.button("Send")).to_be_visible()


@pytest.fixture(scope="module")
async def built(tmp_path_factory):
    return await build(tmp_path_factory.mktemp("pages"))


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def visit(browser, built, host):
    """Opens a page at a server's origin. An uncaught error fails the test."""
    problems = []

    async def open_tab(server, path="index.html"):
        page = await profile.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        await page.goto(f"{server.url.rstrip('/')}/app/{path}")
        return Tab(page)

    async with AsyncExitStack() as stack:
        profile = await stack.enter_async_context(await browser.new_context())
        await serve_from(built, profile)
        yield open_tab
    assert problems == []
