"""The one agent behind every system that is measured. The last user message says what to do.

    live <tokens> <per second>   paced tokens, each of which carries the time that it was sent
    <script> <number>            one of `scripts`, at once

It speaks just enough HTTP to stay cheap, as it shares the machine with what is measured.
"""

import asyncio
import sys
import time

import msgspec
import uvloop

from tests.bench import scripts

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def event_lines(*events):
    return b"".join(b"data: %b\n\n" % msgspec.json.encode(event) for event in events)


def chunk(*events):
    return framed(event_lines(*events))


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Agent(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""
        self.loop = asyncio.get_running_loop()

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if found and len(body) >= int(head.lower().split(b"content-length:")[1].split()[0]):
            self.buffer = b""
            self.answer(msgspec.json.decode(body))

    def answer(self, run_input):
        ids = {"threadId": run_input["threadId"], "runId": run_input["runId"]}
        self.message = {"messageId": f"a-{run_input['runId']}"}
        started, self.finished = (
            {"type": f"RUN_{each}", **ids} for each in ("STARTED", "FINISHED")
        )
        kind, *numbers = run_input["messages"][-1]["content"].partition(";")[0].split()
        if kind == "live":
            self.transport.write(HEAD + chunk(started, self.text("START", role="assistant")))
            self.token = event_lines(self.text("CONTENT", delta="(%d@%d)"))
            self.tick(0, int(numbers[0]), 1 / int(numbers[1]), time.monotonic())
        else:
            events = getattr(scripts, kind)(run_input, int(numbers[0]))
            self.transport.write(HEAD + chunk(started, *events, self.finished) + b"0\r\n\r\n")

    def tick(self, sent, total, pace, began):
        if self.transport.is_closing():
            return
        if sent == total:
            self.transport.write(chunk(self.text("END"), self.finished) + b"0\r\n\r\n")
            return
        self.transport.write(framed(self.token % (sent, time.monotonic_ns())))
        delay = began + (sent + 1) * pace - time.monotonic()
        self.loop.call_later(delay, self.tick, sent + 1, total, pace, began)

    def text(self, part, **fields):
        return {"type": f"TEXT_MESSAGE_{part}", **self.message, **fields}


async def main(port):
    server = await asyncio.get_running_loop().create_server(Agent, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
