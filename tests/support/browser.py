"""Headless Chromium, and the web chat's parts by the names that a user knows them by."""

import re
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.programs import lacking, require
from threadkeep.api.http.web import BUNDLE

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
_SECONDS = 20


@asynccontextmanager
async def chromium():
    path = require("chromium")
    if not BUNDLE.exists():
        lacking("the web chat, which `make test` builds with npm,")
    expect.set_options(timeout=_SECONDS * 1000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()


class Chat:
    """One tab."""

    def __init__(self, page):
        self.page = page
        page.set_default_timeout(_SECONDS * 1000)
        self.input = page.get_by_role("textbox", name="Message", exact=True)
        self.connection = page.get_by_role("status", name="Connection")
        self.conversation = page.get_by_role("region", name="Conversation")
        self.messages = self.conversation.get_by_role("article")
        self.notes = self.conversation.get_by_role("note")
        self.announcer = page.locator(".transcript [aria-live]")
        self.queue = page.get_by_role("region", name="Queue")
        self.queued = self.queue.get_by_role("listitem")
        self.threads = page.get_by_role("navigation").get_by_role("listitem")
        self.files = page.get_by_role("complementary", name="Files")
        self.dialog = page.get_by_role("dialog")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def message(self, text):
        return self.messages.filter(has=self.page.get_by_text(text, exact=True))

    async def click(self, name, within=None):
        await self.page.bring_to_front()  # One behind another gets a frame a second.
        if within:
            await within.hover()
        await self.button(name, within).click()

    async def send(self, text):
        await self.input.fill(text)
        await self.input.press("Enter")

    async def shows(self, *contents):
        """Wait until the messages on screen have these contents, and there are no others."""
        # One assertion, since two could each hold at a different moment.
        patterns = [re.compile(r"\s+".join(map(re.escape, each.split()))) for each in contents]
        await expect(self.messages).to_have_text(patterns)

    async def has_whole_answer(self):
        """Wait for the end of the last run on screen, whose text shows before it is stored."""
        await expect(self.announcer).to_contain_text("The agent said:")

    async def fades(self, *contents):
        """Wait until just these messages are rolled back."""
        await expect(self.conversation.locator("article.rolled-back")).to_have_text(list(contents))

    async def set_hidden(self, is_hidden):
        """A headless tab is never in the background, so it is told that it is."""
        await self.page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )


async def sign_in(chat, headers):
    async with chat.page.expect_event("load"):
        await chat.page.get_by_label("Token").fill(headers["Authorization"].removeprefix("Bearer "))
        await chat.page.keyboard.press("Enter")


async def sign_out(chat):
    """Waits for its reload, which `sign_in` would otherwise take for its own."""
    async with chat.page.expect_event("load"):
        await chat.click("Sign out")
