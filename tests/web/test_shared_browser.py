"""Nothing of one user reaches the next one in the same browser."""

import time
from unittest.mock import AsyncMock

import pytest
from playwright.async_api import expect

from tests.support.browser import sign_in, sign_out
from tests.support.tokens import AUTH, signed
from threadkeep.store.database import Unavailable


def by_cookie(request):
    user = request.headers.get("cookie", "").removeprefix("user=")
    return ("default", user) if user else None


async def leave_text_behind(keep, chat, monkeypatch):
    monkeypatch.setattr(keep.core.sending, "send", AsyncMock(side_effect=Unavailable))
    await chat.send("unsent")
    await chat.shows("unsent")
    await chat.input.fill("a draft")
    await chat.page.reload()
    await expect(chat.input).to_have_value("a draft")


async def has_nothing_of_hers(chat, monkeypatch):
    await expect(chat.conversation).to_be_visible()
    await expect(chat.input).to_have_value("")
    monkeypatch.undo()
    await chat.input.press_sequentially("his")
    await chat.input.press("Enter")
    await chat.shows("his", "re: his")


@pytest.mark.parametrize(
    ("ann", "bob"),
    [
        ({"email": "ann"}, {"email": "bob"}),
        ({"email": "1", "apps": ["shop"]}, {"email": "1", "apps": ["bank"]}),
    ],
    ids=["no sub", "one id in two apps"],
)
async def test_users_with_tokens(host, visit, monkeypatch, ann, bob):
    keep = await host(**AUTH, jwt_user_claim="email")
    chat = await visit(f"{keep.url}/#thread=t", connects=False)
    await sign_in(chat, signed(None, **ann))
    await leave_text_behind(keep, chat, monkeypatch)
    await sign_out(chat)
    await sign_in(chat, signed(None, **bob))
    await has_nothing_of_hers(chat, monkeypatch)
    await sign_out(chat)
    await sign_in(chat, signed(None, **ann))
    await chat.shows("unsent", "re: unsent")
    await expect(chat.input).to_have_value("a draft")


async def test_a_cookie_that_changes_under_an_open_tab(host, visit, monkeypatch):
    keep = await host(auth_resolver=by_cookie)
    chat = await visit(f"{keep.url}/#thread=t", connects=False)
    await chat.page.context.add_cookies([{"name": "user", "value": "ann", "url": keep.url}])
    await chat.page.reload()
    await leave_text_behind(keep, chat, monkeypatch)
    await chat.page.context.add_cookies([{"name": "user", "value": "bob", "url": keep.url}])
    await expect(chat.conversation).to_contain_text("Not sent.")
    async with chat.page.expect_event("load"):
        await chat.set_hidden(False)
    await has_nothing_of_hers(chat, monkeypatch)


async def test_an_address_cannot_name_another_user(host, visit, monkeypatch):
    keep = await host(**AUTH)
    chat = await visit(f"{keep.url}/?user=ann#thread=t", connects=False)
    await sign_in(chat, signed("ann"))
    await leave_text_behind(keep, chat, monkeypatch)
    await sign_out(chat)
    await expect(chat.dialog).to_contain_text("needs a token")
    assert await chat.page.locator("textarea, article").count() == 0
    await sign_in(chat, signed("bob"))
    await expect(chat.dialog).to_contain_text("another user's")
    assert await chat.page.locator("textarea, article").count() == 0


async def test_expiry_takes_the_conversation_out_of_the_page(host, visit):
    keep = await host(**AUTH)
    keep.headers = signed("ann")
    await keep.say("a secret")
    chat = await visit(f"{keep.url}/#thread=t", connects=False)
    await sign_in(chat, signed("ann", exp=time.time() + 4))
    await expect(chat.dialog).to_contain_text("has expired")
    assert "a secret" not in await chat.page.content()


async def test_signing_out_covers_every_tab(host, visit):
    keep = await host(**AUTH)
    tabs = [await visit(keep.url, connects=False) for _ in range(3)]
    for tab in tabs:
        await sign_in(tab, signed("ann"))
        await expect(tab.connection).to_have_text("Connected")
    await tabs[2].page.goto("about:blank")
    await sign_out(tabs[0])
    await tabs[2].page.go_back()
    for tab in tabs:
        await expect(tab.dialog).to_contain_text("needs a token")
    await sign_in(tabs[1], signed("bob"))
    await expect(tabs[1].connection).to_have_text("Connected")
