"""A bot for a chat platform. It keeps no stream open and no state of its own.

The platform posts each message to /events, and the bot queues it and returns at once. When the
answer is done, Threadkeep posts to /webhook, and the bot posts the text to the channel.

    export THREADKEEP_WEBHOOK_SECRET=whsec_$(openssl rand -base64 32)
    threadkeep serve --webhook http://127.0.0.1:8002/webhook &
    python examples/chat_bot.py &
    curl --json '{"id": "1", "channel": "general", "text": "hi"}' 127.0.0.1:8002/events

With PLATFORM_URL, answers are posted there. Without it they are printed.
"""

import os
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from threadkeep.client import AsyncClient

# A channel is a thread, and they all belong to one user.
USER = "chat-bot"
CLIENT, SESSION = web.AppKey("client", AsyncClient), web.AppKey("session", aiohttp.ClientSession)

webhooks = Webhook(os.environ["THREADKEEP_WEBHOOK_SECRET"])


async def on_message(request: web.Request) -> web.Response:
    """A real platform signs these, and you must check that."""
    event = await request.json()
    thread = request.app[CLIENT].thread(event["channel"])
    # Platforms send an event again if they are unsure. Under the same id, it is answered once.
    await thread.enqueue(event["text"], request_id=event["id"])
    return web.Response()


async def on_webhook(request: web.Request) -> web.Response:
    try:
        webhook = webhooks.verify(await request.read(), dict(request.headers))
    except WebhookVerificationError, ValueError:
        raise web.HTTPUnauthorized from None
    data = webhook["data"]
    if data["userId"] != USER:
        return web.Response()
    thread = request.app[CLIENT].thread(data["threadId"])
    if webhook["type"] == "run.ended":
        text = (await thread.run(data["runId"])).text if data["truncated"] else data["text"]
        questions = [each.get("message", "") for each in data["interrupts"]]
        apology = "Sorry, something went wrong." if data["status"] == "failed" else ""
        if whole := "\n\n".join(filter(None, [text, *questions, apology])):
            await post(request.app[SESSION], thread.id, whole, request.headers["webhook-id"])
    elif webhook["type"] == "queue.held" and (await thread.get()).queue_held:
        # A failure holds the queue for a person to look at. A bot just goes on.
        await thread.send_now((await thread.queue())[0].id)
    return web.Response()


async def post(session: aiohttp.ClientSession, channel: str, text: str, key: str) -> None:
    """If this fails, so does the webhook, which then comes again with the same `key`."""
    if url := os.environ.get("PLATFORM_URL"):
        body, headers = {"channel": channel, "text": text}, {"Idempotency-Key": key}
        async with session.post(url, json=body, headers=headers) as response:
            response.raise_for_status()
    else:
        print(f"#{channel}: {text}", flush=True)


async def connect(app: web.Application) -> AsyncIterator[None]:
    server = os.environ.get("THREADKEEP_SERVER", "127.0.0.1:50051")
    client = AsyncClient(server, token=os.environ.get("THREADKEEP_TOKEN", ""), user_id=USER)
    async with client as app[CLIENT], aiohttp.ClientSession() as app[SESSION]:
        yield


if __name__ == "__main__":
    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.add_routes([web.post("/events", on_message), web.post("/webhook", on_webhook)])
    web.run_app(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8002")))
