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


BRANCHING = """
import { ThreadkeepAgent } from "@threadkeep/client/agent";

const open = () => new ThreadkeepAgent({ url: process.argv[2], threadId: "t" });
async function send(agent, kept, text) {
  const said = text ? [{ id: text, role: "user", content: text }] : [];
  agent.setMessages([...agent.messages.slice(0, kept), ...said]);
  await agent.runAgent();
  console.log(agent.messages.map((each) => each.content).join());
}
const [tab, stale] = [open(), open()];
await send(tab, 0, "U1");
await stale.connectAgent();
await send(tab, 2, "U2");
await send(stale, 2, "U3");
await send(stale.clone(), 3);
await send(stale, 0, "U4");
"""


async def test_its_agent_branches_where_messages_were_dropped_and_not_if_stale(keep, sdk):
    printed = await (await sdk("typescript"))(BRANCHING, keep.url)
    assert printed.splitlines()[2:] == [
        "U1,re: U1,U2,re: U2,U3,re: U3",
        "U1,re: U1,U2,re: U2",
        "U4,re: U4",
    ]


ANSWERING = """
import { ThreadkeepAgent } from "@threadkeep/client/agent";

const tabs = [1, 2].map(() => new ThreadkeepAgent({ url: process.argv[2], threadId: "t" }));
for (const tab of tabs) await tab.connectAgent();
const resume = [{ interruptId: "i", status: "resolved", payload: true }];
for (const tab of [tabs[0], tabs[1], tabs[0]]) {
  console.log(await tab.runAgent({ resume }).then(() => "sent", (error) => error.payload.code));
}
"""


async def test_its_agent_names_the_run_that_asked(keep, agent, sdk):
    agent.plays(ev.STARTED, ev.interrupted({"id": "i", "reason": "confirm"}))
    await keep.say("U1")
    printed = await (await sdk("typescript"))(ANSWERING, keep.url)
    assert [line for line in printed.splitlines() if line.isidentifier()] == [
        "sent",
        "NOT_WAITING",
        "sent",
    ]
