// Holds random conversations twice, straight with the route and through Threadkeep.
// Prints what the route, the model and the tabs had after each move.
import { once } from "node:events";
import { Chat } from "@ai-sdk/react";
import { ThreadkeepTransport } from "@threadkeep/client/ai-sdk";
import { DefaultChatTransport, isToolUIPart } from "ai";
import { serve } from "../../../examples/ai-sdk/server/serve.ts";
import { answer, dice, respond } from "./route.js";

const [url, token, port, seeds, length] = process.argv.slice(2);
globalThis.AI_SDK_LOG_WARNINGS = false;
const copy = (value) => JSON.parse(JSON.stringify(value));

// The move that each chat is making.
const moves = new Map();
const server = serve(async (request) => {
  const body = await request.json();
  const move = moves.get(body.id);
  move.record.requests.push({ body, plan: request.headers.get("x-plan") });
  const chunks = await answer(move.seed, body.messages, move.record.prompts, move.hasIds);
  const at = move.pauses ? 1 + dice(`pause ${move.seed}`).below(chunks.length - 1) : -1;
  return respond(chunks, at, move.goOn.promise);
}, Number(port));
await once(server, "listening");

const FILES = [
  { type: "file", mediaType: "image/png", filename: "a.png", url: "data:image/png;base64,aGk=" },
  { type: "file", mediaType: "application/pdf", url: "https://a.test/a.pdf" },
];

/** Starts a move, and gives its name and its end. */
async function begin(chat, { below, pick }, seed) {
  const options = { body: { tone: seed }, headers: { "x-plan": seed }, metadata: { secret: 1 } };
  const say = (more) => chat.sendMessage({ text: `Say ${seed}`, ...more }, options);
  const of = (role) => chat.messages.filter((message) => message.role === role);
  const parts = chat.lastMessage?.parts.filter(isToolUIPart) ?? [];
  const asking = parts.filter(({ state }) => state === "approval-requested");
  const calling = parts.filter((p) => p.state === "input-available" && p.type === "tool-locate");
  if (chat.isWhole && asking.length + calling.length && below(8)) {
    const names = [];
    for (const { approval } of asking) {
      const reason = pick([undefined, "As I please."]);
      const approved = below(3) > 0;
      await chat.addToolApprovalResponse({ id: approval.id, approved, reason });
      names.push(approved ? "approve" : "decline");
    }
    for (const { toolCallId } of calling) {
      const error = { state: "output-error", errorText: "No fix." };
      const given = below(4) ? { output: pick([{ lat: 1 }, "here", "7"]) } : error;
      await chat.addToolOutput({ tool: "locate", toolCallId, ...given });
      names.push("give an output");
    }
    const name = [...new Set(names)].sort().join(" and ");
    if (!asking.length && !below(3)) return [`${name} and say more`, say()];
    return [name, chat.sendMessage(undefined, options)];
  }
  const kind = of("assistant").length ? below(9) : 4 + below(3);
  if (kind === 0) return ["edit", say({ messageId: pick(of("user")).id })];
  if (kind === 1) return ["regenerate", chat.regenerate(options)];
  if (kind === 2) {
    const { id } = pick(of("assistant"));
    return ["regenerate any", chat.regenerate({ messageId: id, ...options })];
  }
  if (kind === 3) {
    chat.messages = chat.messages.slice(0, chat.messages.indexOf(pick(of("user"))));
    return ["drop turns", say()];
  }
  if (kind === 4) return ["attach", say({ files: FILES, metadata: { at: seed } })];
  if (kind === 5) {
    const given = [
      { type: "data-page", data: { path: "/" } },
      { type: "text", text: seed },
    ];
    return ["send parts", chat.sendMessage({ parts: given }, options)];
  }
  return ["say", say()];
}

async function hold(number, isThrough) {
  const id = `chat-${number}`;
  const common = { body: { model: "small", userId: 7, appName: "shop" } };
  const transport = isThrough
    ? new ThreadkeepTransport({ url, token, ...common })
    : new DefaultChatTransport({ api: `http://127.0.0.1:${port}/`, ...common });
  // Another address is another page, which has seen nothing of the chat.
  const other = new ThreadkeepTransport({ url: `${url}/`, token });
  let [count, move] = [0];
  const chat = new Chat({
    id,
    transport,
    generateId: () => `id-${count++}`,
    onToolCall: ({ toolCall }) => void move.record.heard.push(toolCall.toolCallId),
    onData(part) {
      if (part.type === "data-pause") move.paused.resolve(true);
      else move.record.heard.push(copy(part));
    },
    onFinish: ({ finishReason }) => void Object.assign(move.record, { finishReason }),
  });
  const records = [];
  for (let n = 0; n < Number(length); n++) {
    const seed = `${number}.${n}`;
    const chance = dice(`move ${seed}`);
    const record = { seed, before: copy(chat.messages), requests: [], prompts: [], heard: [] };
    const midway = chance.pick(["stop", "reload", "reload", null, null]);
    const [paused, goOn] = [Promise.withResolvers(), Promise.withResolvers()];
    move = { seed, record, paused, goOn, pauses: !!midway, hasIds: number % 2 === 0 };
    moves.set(id, move);
    const [name, ended] = await begin(chat, chance, seed);
    record.name = name;
    record.midway = (await Promise.race([paused.promise, ended])) ? midway : null;
    if (record.midway === "stop") {
      await (isThrough ? transport.stop(id) : chat.stop());
      await ended;
      delete record.finishReason;
    } else if (record.midway === "reload" && isThrough) {
      const tab = new Chat({ id, transport: other, messages: await other.loadMessages(id) });
      record.loadedMidway = [copy(tab.messages), copy(chat.messages)];
      const resumed = tab.resumeStream();
      // Half of these race with the end of the run.
      if (n % 2) await Promise.race([resumed, statusOf(tab)]);
      goOn.resolve();
      await resumed;
      record.resumed = copy(tab.messages);
    }
    goOn.resolve();
    await ended;
    chat.isWhole = record.midway !== "stop" && !chat.error;
    Object.assign(record, { messages: copy(chat.messages), error: chat.error?.message });
    if (isThrough) record.loaded = await other.loadMessages(id);
    records.push(record);
  }
  return records;
}

/** Waits until a tab has been given a stream. */
async function statusOf(tab) {
  while (tab.status === "ready") await new Promise(setImmediate);
}

const numbers = Array.from({ length: Number(seeds) }, (_, number) => number);
const printed = { straight: [], through: [] };
for (const number of numbers) {
  printed.straight.push(...(await hold(number, false)));
  printed.through.push(...(await hold(number, true)));
}
process.stdout.write(JSON.stringify(printed), () => process.exit());
