/** Stands in for a model, so that the example needs no API key. Put your provider's in its place. */
import { generateId, simulateReadableStream } from "ai";
import { MockLanguageModelV4 } from "ai/test";

type Answer = Awaited<ReturnType<MockLanguageModelV4["doStream"]>>;
type Chunk = Answer["stream"] extends ReadableStream<infer Each> ? Each : never;

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};

const ADVICE =
  "I write slowly so that you can try things while I do. Reload the page, and you will get all " +
  "of this answer. Press Stop, and what I have written will stay. Then edit your message, or " +
  "have me answer it again. That is all.";

export const model = new MockLanguageModelV4({
  async doStream({ prompt }) {
    const asked = prompt.filter((message) => message.role === "user");
    const text = asked.at(-1)?.content.find((part) => part.type === "text")?.text ?? "";
    const last = prompt.at(-1);
    let chunks: Chunk[];
    if (last?.role === "tool") {
      const isDone = JSON.stringify(last.content).includes('"published":true');
      chunks = saying(isDone ? "Published, in make-believe." : "Left unpublished.");
    } else if (/publish/i.test(text)) {
      const input = JSON.stringify({ title: "Hello" });
      chunks = [
        { type: "tool-call", toolCallId: generateId(), toolName: "publish", input },
        { type: "finish", finishReason: { unified: "tool-calls", raw: undefined }, usage },
      ];
    } else chunks = saying(`You said “${text}” in message ${asked.length}. ${ADVICE}`);
    return { stream: simulateReadableStream({ chunks, chunkDelayInMs: 60 }) };
  },
});

function saying(text: string): Chunk[] {
  const id = "text";
  return [
    { type: "text-start", id },
    ...text.split(/(?<= )/).map((delta): Chunk => ({ type: "text-delta", id, delta })),
    { type: "text-end", id },
    { type: "finish", finishReason: { unified: "stop", raw: undefined }, usage },
  ];
}
