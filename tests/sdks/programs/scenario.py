"""Send, rejoin, queue, stop and roll back. Prints the texts that it was given, one a line."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator

from threadkeep.client import AsyncClient, Client, NotFound


async def value(result):
    return await result if inspect.isawaitable(result) else result


async def each(items):
    if isinstance(items, AsyncIterator):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


async def last_text(events, on_text=None):
    text = ""
    async for event in each(events):
        for message in event.messages_snapshot.messages:
            text = message.content if message.role == "assistant" else ""
        text += event.text_message_content.delta
        if on_text and len(text) > 200:
            await value(on_text())
            on_text = None
    return text


async def main(address, token, kind):
    client = (AsyncClient if kind == "async" else Client)(address, token=token)
    thread = client.thread("t")
    print(await last_text(thread.send("long")))
    for text in ("endless", "queued"):
        await value(thread.enqueue(text))
    print(await last_text(thread.follow(), thread.stop))
    await value(thread.rollback((await value(thread.history()))[2].id))
    [item] = await value(thread.queue())
    await value(thread.send_now(item.id))
    print(await last_text(thread.follow()))

    assert len([message async for message in each(thread.messages(page_size=1))]) == 6
    try:
        await value(thread.remove_item("nothing"))
    except NotFound as error:
        print(error.reason)
    await value(client.close())


asyncio.run(main(*sys.argv[1:]))
