// Mastra, with its memory in SQLite. Its adapter has no HTTP server, so this is a small one.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { EventEncoder } from "@ag-ui/encoder";
import { MastraAgent } from "@ag-ui/mastra";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { z } from "zod";

const inputSchema = z.object({ key: z.string() });
const lookup = createTool({
  id: "lookup",
  description: "Look something up.",
  inputSchema,
  execute: async ({ key }) => key.replace("C", "R"),
});
const refund = createTool({
  id: "refund",
  description: "Refund an order.",
  inputSchema,
  requireApproval: true,
  execute: async ({ key }) => {
    console.log("refunded", key);
    return key.replace("C", "R");
  },
});

const workingMemory = { enabled: true, schema: z.object({ colour: z.string().optional() }) };
const agent = new Agent({
  id: "agent",
  name: "agent",
  instructions: "Be brief.",
  model: { id: "local/mock", url: process.env.OPENAI_BASE_URL },
  tools: { lookup, refund },
  memory: new Memory({ options: { lastMessages: 100, workingMemory } }),
});
const storage = new LibSQLStore({ id: "storage", url: "file:./mastra.db" });
const mastra = new Mastra({ agents: { agent }, storage });
const encoder = new EventEncoder();

createServer(async (request, response) => {
  const input = await json(request);
  const adapter = new MastraAgent({ agent: mastra.getAgent("agent"), resourceId: input.threadId });
  response.writeHead(200, { "Content-Type": encoder.getContentType() });
  const subscription = adapter.run(input).subscribe({
    next: (event) => response.write(encoder.encode(event)),
    error: (error) => response.end(encoder.encode({ type: "RUN_ERROR", message: String(error) })),
    complete: () => response.end(),
  });
  response.on("close", () => subscription.unsubscribe());
}).listen(Number(process.argv[2]), "127.0.0.1");
