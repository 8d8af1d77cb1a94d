// Runs what a test says to chats, one line of JSON at a time, and prints the results.
import { createInterface } from "node:readline";
import { Chat } from "@ai-sdk/react";
import { ThreadkeepTransport } from "@threadkeep/client/ai-sdk";
import * as ai from "ai";

/** A tab on the chat "t". Its `heard` has the tool calls and data parts that it was told of. */
async function open(options, settings = {}) {
  const transport = new ThreadkeepTransport(options);
  const heard = [];
  const chat = new Chat({
    id: "t",
    transport,
    messages: await transport.loadMessages("t"),
    onToolCall: ({ toolCall }) => void heard.push(toolCall.toolCallId),
    onData: (part) => void heard.push(part),
    sendAutomaticallyWhen: (held) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(held) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(held),
    ...settings,
  });
  return Object.assign(chat, { keep: transport, heard });
}

const scope = { open, ThreadkeepTransport };
const AsyncFunction = open.constructor;
for await (const line of createInterface({ input: process.stdin })) {
  const result = await new AsyncFunction("$", `return ${JSON.parse(line)}`)(scope).then(
    (value) => ({ value }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify(result));
}
process.exit();
