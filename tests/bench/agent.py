"""The one agent behind every system that is measured. The last user message says what to do.

    live <tokens> <per second>   paced tokens, each of which carries the time that it was sent
    short <bytes>                one answer, at once

It speaks just enough HTTP to stay cheap, as it shares the machine with what is measured.
"""

import asyncio
import json
import sys
import time

import msgspec
import uvloop

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(*events):
    data = b"".join(b"data: %b\n\n" % msgspec.json.encode(event) for event in events)
    return b"%x\r\n%b\r\n" % (len(data), data)


def short_answer(size):
    words = (f"w{n * 7919 % 10007:x} " for n in range(size))
    return "".join(words)[:size]


class Agent(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if found and len(body) >= int(head.lower().split(b"content-length:")[1].split()[0]):
            self.buffer = b""
            self.answer(json.loads(body))

    def answer(self, run_input):
        ids = {"threadId": run_input["threadId"], "runId": run_input["runId"]}
        self.message = {"messageId": f"a-{run_input['runId']}"}
        opening = [{"type": "RUN_STARTED", **ids}, self.text("START", role="assistant")]
        self.closing = [self.text("END"), {"type": "RUN_FINISHED", **ids}]
        kind, *numbers = run_input["messages"][-1]["content"].split()
        if kind == "short":
            answer = self.text("CONTENT", delta=short_answer(int(numbers[0])))
            self.transport.write(HEAD + chunk(*opening, answer, *self.closing) + b"0\r\n\r\n")
        else:
            self.transport.write(HEAD + chunk(*opening))
            self.tick(0, int(numbers[0]), 1 / int(numbers[1]), time.monotonic())

    def tick(self, sent, total, pace, began):
        if self.transport.is_closing():
            return
        if sent == total:
            self.transport.write(chunk(*self.closing) + b"0\r\n\r\n")
            return
        self.transport.write(chunk(self.text("CONTENT", delta=f"({sent}@{time.monotonic_ns()})")))
        delay = began + (sent + 1) * pace - time.monotonic()
        asyncio.get_running_loop().call_later(delay, self.tick, sent + 1, total, pace, began)

    def text(self, part, **fields):
        return {"type": f"TEXT_MESSAGE_{part}", **self.message, **fields}


async def main(port):
    server = await asyncio.get_running_loop().create_server(Agent, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
