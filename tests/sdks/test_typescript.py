"""The TypeScript SDK turns protobuf back into the JSON that the SSE routes send."""

import json

from tests.support import events as ev
from tests.support.runs import VARIED

PROGRAM = """
import { createThreadkeep, eventToAgUi } from "@threadkeep/client";

const [url, threadId] = process.argv.slice(2);
const keep = createThreadkeep({ url });
const streams = [keep.run({ threadId, input: { runId: "r" } }), keep.snapshot({ threadId })];
for (const stream of streams) {
  const told = [];
  for await (const { events } of stream) told.push(...events.map(eventToAgUi));
  console.log(JSON.stringify(told));
}
"""
ODD = [ev.event("NEW_KIND", empty=[], timestamp=1), *ev.call("c"), ev.result("c", [])]


async def test_events_and_messages_are_the_same_json_as_over_sse(keep, agent, sdk):
    run = await sdk("typescript")
    image = {"type": "image", "source": {"type": "url", "value": ""}, "metadata": {"a": None}}
    for name, events in (VARIED | {"odd": ODD}).items():
        agent.plays(*ev.run(*events))
        await keep.say(ev.user("U", [image]), threadId=name, runId="r")
        replayed = await keep.say(threadId=name, runId="r")
        history = await keep.history({"threadId": name})
        printed = await run(PROGRAM, keep.url, name)
        assert [json.loads(line) for line in printed.splitlines()] == [replayed, history], name
