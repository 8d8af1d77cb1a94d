"""The floor: the least that a Python server on the same libraries can do. It stores nothing.

It decodes and encodes each event, and keeps each thread's messages in memory for /history.
"""

import asyncio
import sys
from collections import defaultdict

import aiohttp
import msgspec
import uvicorn

threads, followers, sessions = defaultdict(list), {}, []


def frame(*events):
    body = b"".join(b"data: %b\n\n" % msgspec.json.encode(event) for event in events)
    return {"type": "http.response.body", "body": body, "more_body": True}


async def run(body, asked, send):
    if not sessions:
        sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
    answer = {"id": asked["runId"], "role": "assistant", "content": ""}
    threads[asked["threadId"]] += [asked["messages"][-1], answer]
    viewers, ended = followers[asked["threadId"]] = [send], asyncio.Event()
    rest = b""
    async with sessions[0].post(sys.argv[2], data=body) as response:
        while chunk := await response.content.readany():
            *blocks, rest = (rest + chunk).split(b"\n\n")
            events = [msgspec.json.decode(block[6:]) for block in blocks]
            answer["content"] += "".join(event.get("delta", "") for event in events)
            for viewer in viewers:
                await viewer(frame(*events))
    del followers[asked["threadId"]]
    ended.set()


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    asked = msgspec.json.decode(body)
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if scope["path"] == "/":
        await run(body, asked, send)
    else:
        await send(frame({"type": "MESSAGES_SNAPSHOT", "messages": threads[asked["threadId"]]}))
        if asked["threadId"] in followers:
            viewers, ended = followers[asked["threadId"]]
            viewers.append(send)
            await ended.wait()
        else:
            await send(frame({"type": "RUN_FINISHED"}))
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", lifespan="off", backlog=4096)
