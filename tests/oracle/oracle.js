// Drives the official AG-UI client for the Python tests: one JSON command a line, one reply each.
import { createInterface } from "node:readline";

console.warn = console.error = () => {};
const clients = new Map();
const reply = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);

async function run(command) {
  const { id, client, version, url, threadId, add, state, parameters, headers, records } = command;
  const { HttpAgent } = await import(`client-${version}`);
  if (!clients.has(client)) clients.set(client, new HttpAgent({ url, threadId, headers }));
  const agent = clients.get(client);
  agent.url = url;
  agent.messages = [...agent.messages, ...add];
  if (state) agent.state = state;
  const result = records ? { events: [] } : {};
  const noteEnding = ({ event }) => {
    result.ending = event;
  };
  try {
    await agent.runAgent(parameters, {
      onEvent: ({ event }) => void result.events?.push(event),
      onRunStartedEvent: () => void reply({ id, joined: true }),
      onCustomEvent: ({ event }) => void reply({ id, paused: event.name === "pause" }),
      onRunErrorEvent: noteEnding,
      onRunFinishedEvent: noteEnding,
    });
  } catch (error) {
    result.error = String(error);
  }
  const { messages, pendingInterrupts: interrupts } = agent;
  reply({ id, result: { ...result, messages, state: agent.state, interrupts } });
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.abort) clients.get(command.abort).abortRun();
  else void run(command);
}
