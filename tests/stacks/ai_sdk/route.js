// A real `streamText` route, whose model and extra chunks depend only on a seed.
import {
  convertToModelMessages,
  createUIMessageStream,
  createUIMessageStreamResponse,
  dynamicTool,
  isStepCount,
  simulateReadableStream,
  streamText,
  tool,
  toUIMessageStream,
} from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

export function dice(seed) {
  let state = [...seed].reduce((sum, letter) => Math.imul(sum ^ letter.charCodeAt(0), 16777619), 7);
  const below = (count) => {
    state = Math.imul(state ^ (state >>> 15), 2246822519) + 0x9e3779b9;
    return (state >>> 8) % count;
  };
  return { below, pick: (list) => list[below(list.length)] };
}

const inputSchema = z.object({ city: z.string() });
const OUTPUTS = { Oslo: { degrees: 3 }, Rome: "sunny", Lima: "12", Bern: "", Kyiv: null };
const tools = {
  weather: tool({ inputSchema, title: "Weather", execute: async ({ city }) => OUTPUTS[city] }),
  broken: tool({ inputSchema, execute: () => Promise.reject(new Error("No signal.")) }),
  slow: tool({
    inputSchema,
    async *execute() {
      yield { done: false };
      yield { done: true };
    },
  }),
  found: dynamicTool({ inputSchema, execute: async () => ["a", "b"] }),
  publish: tool({ inputSchema, execute: async () => ({ published: true }) }),
  harmless: tool({ inputSchema, execute: async () => "fine" }),
  locate: tool({ inputSchema }),
};
const usage = { inputTokens: {}, outputTokens: {} };

function* step({ below, pick }, name, isLast) {
  const signed = { providerMetadata: { mock: { signature: name } } };
  if (!below(3)) {
    yield { type: "reasoning-start", id: name };
    yield { type: "reasoning-delta", id: name, delta: pick(["Let me see. ", ""]) };
    yield { type: "reasoning-delta", id: name, delta: "", ...signed };
    yield { type: "reasoning-end", id: name };
  }
  if (below(4)) {
    yield { type: "text-start", id: name };
    for (const delta of pick([["\n\n"], ["It is ", "🌧 ", name]])) {
      yield { type: "text-delta", id: name, delta };
    }
    if (!below(3)) yield { type: "source", sourceType: "url", id: name, url: "https://a.test/" };
    yield { type: "text-end", id: name, ...(below(2) && signed) };
  }
  const data = { type: "data", data: "aGk=" };
  if (!below(6)) yield { type: "file", mediaType: "image/png", data };
  const calls = isLast ? 0 : pick([0, 0, 1, 1, 2, 3]);
  for (let n = 0; n < calls; n++) {
    const toolName = pick([...Object.keys(tools), "publish", "locate"]);
    const id = `${name}-${n}`;
    const input = JSON.stringify({ city: below(8) ? pick(Object.keys(OUTPUTS)) : 5 });
    if (below(2)) {
      yield { type: "tool-input-start", id, toolName };
      for (const delta of input.match(/.{1,6}/g)) yield { type: "tool-input-delta", id, delta };
      yield { type: "tool-input-end", id };
    }
    yield { type: "tool-call", toolCallId: id, toolName, input, ...(below(2) && signed) };
  }
  yield { type: "finish", finishReason: { unified: calls ? "tool-calls" : "stop" }, usage };
}

const EXTRAS = [
  [
    { type: "data-progress", id: "p", data: 1 },
    { type: "data-progress", id: "p", data: { at: 2 } },
  ],
  [
    { type: "data-note", data: "kept" },
    { type: "data-toast", data: "gone", transient: true },
  ],
  [{ type: "source-document", sourceId: "d", mediaType: "text/plain", title: "A file" }],
  [{ type: "custom", kind: "mock.mark" }],
  [{ type: "reasoning-file", mediaType: "image/png", url: "https://a.test/sketch.png" }],
  [{ type: "message-metadata", messageMetadata: { usage: { cached: 1 } } }],
  [
    { type: "start-step" },
    { type: "text-start", id: "x" },
    { type: "text-delta", id: "x", delta: "A false start" },
    { type: "reset-step" },
    { type: "text-start", id: "x" },
    { type: "text-delta", id: "x", delta: "A second try" },
    { type: "text-end", id: "x" },
  ],
  [{ type: "error", errorText: "The model is overloaded." }],
];

/** The chunks of the answer to a conversation's nth request. `prompts` gets what the model does. */
export async function answer(seed, messages, prompts, hasIds) {
  const chance = dice(seed);
  const model = new MockLanguageModelV4({
    supportedUrls: { "*/*": [/^https:/] },
    async doStream({ prompt }) {
      const name = `${seed}.${prompts.push(prompt)}`;
      const chunks = [...step(dice(name), name, model.doStreamCalls.length > 2)];
      const delays = { initialDelayInMs: null, chunkDelayInMs: null };
      return { stream: simulateReadableStream({ chunks, ...delays }) };
    },
  });
  const result = streamText({
    model,
    tools,
    messages: await convertToModelMessages(messages, { ignoreIncompleteToolCalls: true }),
    toolApproval: { publish: "user-approval", harmless: "approved" },
    stopWhen: isStepCount(3),
    onError() {},
  });
  const chunks = await Array.fromAsync(
    toUIMessageStream({
      stream: result.stream,
      sendSources: true,
      originalMessages: messages,
      generateMessageId: hasIds ? () => `answer-${seed}` : undefined,
      messageMetadata: ({ part }) => {
        if (hasIds && part.type === "start") return { model: "mock", usage: { input: 1 } };
        if (hasIds && part.type === "finish") return { usage: { output: 2 } };
      },
    }),
  );
  // The SDK makes these ids at random.
  const named = JSON.stringify(chunks).replace(/"approvalId":"([^"]+)"/g, (_, id) => {
    const { toolCallId } = chunks.find((each) => each.approvalId === id && each.toolCallId) ?? {};
    return `"approvalId":"${toolCallId ? `may-${toolCallId}` : id}"`;
  });
  const all = JSON.parse(named);
  if (chance.below(2)) all.splice(1, 0, ...chance.pick(EXTRAS));
  return all;
}

/** Before the chunk at `pauseAt`, it says `data-pause`, and then waits for `goOn`. */
export function respond(chunks, pauseAt, goOn) {
  const stream = createUIMessageStream({
    generateId: () => undefined,
    async execute({ writer }) {
      for (const [at, chunk] of chunks.entries()) {
        if (at === pauseAt) {
          writer.write({ type: "data-pause", data: null, transient: true });
          await goOn;
        }
        writer.write(chunk);
      }
    },
  });
  return createUIMessageStreamResponse({ stream });
}
