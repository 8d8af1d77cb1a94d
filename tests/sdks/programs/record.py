"""Records three runs. It writes a word for each line that it reads, and prints how each ended."""

import asyncio
import sys

from threadkeep.client import AsyncClient, Client
from threadkeep.v1.threads_pb2 import RunStatus

address, token, kind = sys.argv[1:]


def answer(run):
    print(len(run.input.messages), flush=True)
    while word := sys.stdin.readline().strip():
        if word == "fail":
            raise KeyError("a secret")
        run.write(word)


def blocking(text):
    with Client(address, token=token) as client, client.thread("t").record(text) as run:
        answer(run)
    return run.ended


async def not_blocking(text):
    async with AsyncClient(address, token=token) as client, client.thread("t").record(text) as run:
        # Between lines the loop has to run, and writing is for the loop's own thread.
        print(len(run.input.messages), flush=True)
        while word := (await asyncio.to_thread(sys.stdin.readline)).strip():
            if word == "fail":
                raise KeyError("a secret")
            run.write(word)
    return run.ended


for text in ("U1", "U2", "U3"):
    try:
        ended = blocking(text) if kind == "blocking" else asyncio.run(not_blocking(text))
        print(RunStatus.Name(ended.status).removeprefix("RUN_STATUS_"), flush=True)
    except KeyError:
        print("RAISED", flush=True)
