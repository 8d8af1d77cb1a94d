/** An ordinary route, as Next.js would have it in app/api/chat/route.ts. */
import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  streamText,
  tool,
  toUIMessageStream,
  type UIMessage,
} from "ai";
import { z } from "zod";
import { model } from "./model.ts";

export async function POST(request: Request): Promise<Response> {
  const { messages }: { messages: UIMessage[] } = await request.json();
  const result = streamText({
    model,
    messages: await convertToModelMessages(messages, { ignoreIncompleteToolCalls: true }),
    tools: {
      publish: tool({
        description: "Publish a post",
        inputSchema: z.object({ title: z.string() }),
        execute: async () => ({ published: true }),
      }),
    },
    toolApproval: { publish: "user-approval" },
    abortSignal: request.signal,
  });
  return createUIMessageStreamResponse({ stream: toUIMessageStream({ stream: result.stream }) });
}
