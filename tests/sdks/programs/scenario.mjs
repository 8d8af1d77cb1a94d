// Send, rejoin, queue, stop and roll back. Prints the texts that it was given, one a line.
import { createThreadkeep, reasonOf } from "@threadkeep/client";
import { ThreadkeepAgent } from "@threadkeep/client/agent";

const [address, token, kind] = process.argv.slice(2);
const url = `http://${address}`;
const keep = createThreadkeep({ url, token });
const threadId = "t";

async function overConnect(text, stop) {
  let said = "";
  for await (const { events } of text
    ? keep.run({ threadId, text })
    : keep.snapshot({ threadId })) {
    for (const { kind } of events) {
      const last = kind.case === "messagesSnapshot" && kind.value.messages.at(-1);
      if (last) said = last.role === "assistant" ? last.body.value : "";
      if (kind.case === "textMessageContent") said += kind.value.delta;
    }
    if (stop && said.length > 200) stop = !(await keep.runs.cancelRun({ threadId }));
  }
  return said;
}

async function throughAgent(text, stop) {
  const agent = new ThreadkeepAgent({
    url,
    threadId,
    headers: { Authorization: `Bearer ${token}` },
  });
  const onMessagesChanged = ({ messages }) => {
    if (stop && messages.at(-1).content.length > 200) stop = agent.abortRun();
  };
  if (text) agent.addMessage({ id: text, role: "user", content: text });
  await (text ? agent.runAgent() : agent.connectAgent({}, { onMessagesChanged }));
  return agent.messages.at(-1).content;
}

const lastText = kind === "agent" ? throughAgent : overConnect;
console.log(await lastText("long"));
for (const text of ["endless", "queued"]) await keep.queue.enqueue({ threadId, text });
console.log(await lastText("", true));
const { messages } = await keep.history.listMessages({ threadId });
await keep.history.rollback({ threadId, messageId: messages[2].message.id });
const { items } = await keep.queue.listQueue({ threadId });
await keep.queue.sendNow({ threadId, itemId: items[0].id });
console.log(await lastText(""));
console.log(await keep.queue.removeItem({ threadId, itemId: "nothing" }).catch(reasonOf));
