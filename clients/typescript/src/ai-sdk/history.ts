/** Reads a thread as JSON, which the server has ready and a browser parses fastest. */
import { RunError } from "../errors.js";
import { Retries } from "../retries.js";
import { fetchPatiently } from "../sse.js";
import { Transcript } from "./transcript.js";

export async function readHistory(
  fetch: (url: string, init: RequestInit) => Promise<Response>,
  url: string,
  init: RequestInit,
  timeoutMs: number,
): Promise<Transcript> {
  const response = await fetchPatiently(fetch, url, init, new Retries(timeoutMs, init.signal));
  const text = await response.text();
  if (!response.ok) throw refusal(response.status, text);
  const transcript = new Transcript();
  let last: string | undefined;
  for (const block of text.split("\n\n")) {
    if (!block.startsWith("data:")) continue;
    const event = JSON.parse(block.slice("data:".length));
    if (event.type === "RUN_ERROR") throw new RunError(event.message, event.code ?? "");
    transcript.apply(event);
    last = event.type;
  }
  if (last !== "RUN_FINISHED") throw new Error(`${url} did not answer with a whole history.`);
  return transcript;
}

function refusal(status: number, text: string): Error {
  try {
    const { code, message } = JSON.parse(text);
    if (code && message) return new RunError(message, code);
  } catch {
    // It is from something before the server, such as a proxy.
  }
  return new Error(`HTTP ${status}: ${text}`);
}
