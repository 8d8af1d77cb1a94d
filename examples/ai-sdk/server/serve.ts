/** Serves a route with no framework. */
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

export function serve(route: (request: Request) => Promise<Response>, port: number) {
  return createServer(async (incoming, outgoing) => {
    const gone = new AbortController();
    outgoing.on("close", () => gone.abort());
    try {
      const headers = incoming.headers as Record<string, string>;
      const init = { method: "POST", headers, body: await text(incoming), signal: gone.signal };
      const response = await route(new Request(`http://127.0.0.1:${port}${incoming.url}`, init));
      outgoing.writeHead(response.status, Object.fromEntries(response.headers));
      await pipeline(response.body ?? [], outgoing);
    } catch (error) {
      if (outgoing.headersSent) return;
      console.error(error);
      outgoing.writeHead(500).end();
    }
  }).listen(port, "127.0.0.1");
}
