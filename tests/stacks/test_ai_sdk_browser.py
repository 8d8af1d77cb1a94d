"""The AI SDK example in a real browser, and its route behind the web chat."""

import re

import pytest
from playwright.async_api import expect

from tests.stacks.ai_sdk.building import EXAMPLE, running, serving_files, vite
from tests.support.browser import Chat, chromium
from tests.support.programs import free_port, require


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_send_reload_stop_edit_and_approve(host, tmp_path):
    route, site, problems = free_port(), free_port(), []
    origin = f"http://127.0.0.1:{site}"
    keep = await host(agent=[f"ai-sdk:http://127.0.0.1:{route}/"], cors_origin=[origin])
    await vite(tmp_path / "site", VITE_THREADKEEP_URL=keep.url)
    async with (
        running(require("node"), EXAMPLE / "server/main.ts", PORT=str(route)),
        serving_files(tmp_path / "site", site),
        chromium() as browser,
    ):
        page = await browser.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        tab, messages = Chat(page), page.get_by_role("article")
        await page.goto(f"{origin}/index.html#t")

        await tab.send("one")
        await expect(messages.last).to_contain_text("You said “one” in message 1.")
        await page.reload()
        await expect(tab.button("Stop")).to_be_enabled()
        await expect(messages.last).to_have_text(re.compile(r"^You said “one”[^“]*That is all\."))
        await expect(tab.button("Stop")).to_be_disabled()

        await tab.send("two")
        await expect(messages.last).to_contain_text("You said “two” in message 2.")
        await tab.click("Stop")
        await expect(tab.button("Stop")).to_be_disabled()
        stopped = await messages.all_text_contents()
        assert "That is all" not in stopped[3]
        await page.reload()
        await expect(messages).to_have_text(stopped)

        await tab.click("Edit", messages.nth(2))
        await tab.send("publish")
        await expect(tab.button("Approve")).to_be_visible()
        await page.reload()
        await tab.click("Approve")
        await expect(messages.last).to_contain_text("Published, in make-believe.")
        await expect(tab.button("Stop")).to_be_disabled()
        approved = await messages.all_text_contents()
        assert approved[:3] == [*stopped[:2], "publishEdit"]
        await page.reload()
        await expect(messages).to_have_text(approved)

        # The model counts the user messages that it is sent, so it has not had the edited one.
        await page.goto(f"{keep.url}/#thread=t")
        await expect(tab.conversation).to_contain_text("Published, in make-believe.")
        await tab.send("three")
        await expect(tab.conversation).to_contain_text("You said “three” in message 3.")
    assert problems == []
