from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from tests.support.browser import Chat, chromium


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture(scope="package")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def visit(browser, host):
    """Opens tabs of one new profile. An uncaught error or a breach of the CSP fails the test."""
    problems, profile = [], None

    async def open_tab(url, *, connects=True, **device):
        nonlocal profile
        profile = profile or await stack.enter_async_context(await browser.new_context(**device))
        page = await profile.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda said: "Policy" in said.text and problems.append(said.text))
        await page.goto(url)
        chat = Chat(page)
        chat.problems = problems
        if connects:
            await expect(chat.connection).to_have_text("Connected")
        return chat

    async with AsyncExitStack() as stack:
        yield open_tab
    assert problems == []


@pytest.fixture
async def chat(keep, visit):
    """A tab on the thread that `keep` calls."""
    return await visit(f"{keep.url}/#thread=t")
