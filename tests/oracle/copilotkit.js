// CopilotKit's own core: sends, reloads in mid-run, reconnects, and stops. Prints what it holds
// after each step, and "joined" when it is ready for the agent to go on.
import { CopilotKitCore } from "@copilotkit/core";

const [runtimeUrl, authorization] = process.argv.slice(2);
globalThis.window = globalThis; // It connects only in what it takes for a browser.

async function load() {
  const core = new CopilotKitCore({ runtimeUrl, headers: { Authorization: authorization } });
  core.connect();
  while (!core.getAgent("shop")) await new Promise((resolve) => setTimeout(resolve, 5));
  const agent = core.getAgent("shop");
  agent.threadId = "a/thread";
  const holds = (text) =>
    new Promise((resolve) => {
      const onMessagesChanged = ({ messages }) =>
        void (messages.at(-1)?.content === text && resolve());
      agent.subscribe({ onMessagesChanged });
    });
  const send = (text) => {
    agent.addMessage({ id: text, role: "user", content: text });
    return core.runAgent({ agent });
  };
  const show = () => console.log(JSON.stringify(agent.messages.map((each) => each.content)));
  return { core, agent, holds, send, show };
}

const first = await load();
const sent = first.send("U1");
await first.holds("half");
const { core, agent, holds, send, show } = await load();
const connected = core.connectAgent({ agent });
await holds("half");
console.log('"joined"');
await Promise.all([connected, sent]);
show();
await core.connectAgent({ agent });
show();
const stopped = send("U2");
await holds("partial");
core.stopAgent({ agent });
await stopped;
show();
process.exit();
