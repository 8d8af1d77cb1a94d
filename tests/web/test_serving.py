"""Where the chat is served, and to whom."""

import asyncio
from unittest.mock import AsyncMock

import uvicorn
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.browser import sign_in, sign_out
from tests.support.programs import free_port
from tests.support.tokens import AUTH, signed
from tests.support.waiting import until
from threadkeep.agents import demo
from threadkeep.asgi import Threadkeep
from threadkeep.settings import Settings
from threadkeep.store.database import Unavailable


async def test_a_token_is_asked_for_and_each_user_keeps_their_own(host, agent, visit, monkeypatch):
    keep = await host(**AUTH)
    chat = await visit(f"{keep.url}/#thread=t", connects=False)
    await expect(chat.dialog).to_contain_text("needs a token")
    await sign_in(chat, signed("ann", exp=1))
    await expect(chat.dialog).to_contain_text("not valid, or has expired")
    await sign_in(chat, signed("ann"))
    await chat.send("from ann")
    await chat.shows("from ann", "re: from ann")
    # Refused by the server, since a request can slip past the browser's routes as a page unloads.
    monkeypatch.setattr(keep.core.sending, "send", AsyncMock(side_effect=Unavailable))
    await chat.send("unsent")
    await chat.shows("from ann", "re: from ann", "unsent")

    await sign_out(chat)
    await expect(chat.dialog).to_be_visible()
    await sign_in(chat, signed("bob"))
    monkeypatch.undo()
    await chat.send("from bob")
    await chat.shows("from bob", "re: from bob")
    await sign_out(chat)
    await sign_in(chat, signed("ann", jti="a new token"))
    await chat.shows("from ann", "re: from ann", "unsent", "re: unsent")
    users = [each["forwardedProps"]["threadkeep"]["userId"] for each in agent.inputs]
    assert users == ["ann", "bob", "ann"]


async def test_under_a_base_path_with_an_app_and_a_user(host, agent, visit):
    keep = await host(base_path="/api/chat")
    chat = await visit(f"{keep.url}/api/chat?app=shop&user=ann#thread=t")
    await chat.send("hi")
    await chat.shows("hi", "re: hi")
    caller = agent.inputs[0]["forwardedProps"]["threadkeep"]
    assert (caller["app"], caller["userId"], caller["threadId"]) == ("shop", "ann", "t")


async def test_mounted_in_another_application_with_the_demo_agent(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS_PER_WORD", 0)
    keep, port = Threadkeep(Settings(data_dir=tmp_path, shutdown_grace=0)), free_port()
    app = Starlette(routes=[Mount("/chat", keep)], lifespan=keep.lifespan)
    config = uvicorn.Config(app, port=port, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve())
    try:
        await until(lambda: server.started)
        chat = await visit(f"http://127.0.0.1:{port}/chat")
        await chat.send("Please fail")
        await chat.click("Retry")
        await chat.shows("Please fail", "Reasoning", "count_words", "threadkeep serve --agent")
        await chat.page.context.close()
    finally:
        server.should_exit = True
        await serving
