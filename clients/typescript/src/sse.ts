import { Retries } from "./retries.js";

type Fetch = (url: string, init: RequestInit) => Promise<Response>;

const ENDING = /^data: \{"type":"RUN_(FINISHED|ERROR)"/;
const STARTED = 'data: {"type":"RUN_STARTED"';
const GO_ELSEWHERE = /"code":"(SHUTTING_DOWN|STORAGE_UNAVAILABLE)"/;
// A client takes a new RUN_STARTED only after an ending.
const STARTING_OVER = `data: ${JSON.stringify({
  type: "RUN_ERROR",
  message: "The run was lost or left behind. The thread as it stands follows.",
  code: "STARTING_OVER",
})}`;

/** Repeats a request until the server has answered it. */
export async function fetchPatiently(
  fetch: Fetch,
  url: string,
  init: RequestInit,
  retries: Retries,
) {
  for (;;) {
    try {
      const response = await fetch(url, init);
      if (![502, 503, 504].includes(response.status)) return response;
      throw new Error(`HTTP ${response.status}: ${await response.text()}`);
    } catch (error) {
      await retries.pauseAfter(error);
    }
  }
}

/**
 * Makes one unbroken event stream of any number of connections. The server ends each batch of
 * events with an `id:` line that holds its cursor, and only whole batches are passed on.
 * `onRun` hears the id of each run that starts, and nothing when it ends.
 */
export function resuming(fetch: Fetch, timeoutMs: number, onRun: (id?: string) => void): Fetch {
  return async (url, init) => {
    const retries = new Retries(timeoutMs, init.signal);
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ...(init.signal ? [init.signal] : [])]);
    const open = (cursor: string) => {
      const address = `${url}${url.includes("?") ? "&" : "?"}cursor=${cursor}`;
      return fetchPatiently(fetch, address, { ...init, signal }, retries);
    };

    async function* batches(first: Response): AsyncGenerator<string[]> {
      let [response, cursor, last] = [first, "", ""];
      for (;;) {
        let batch: string[] = [];
        let failure: unknown = new Error("The stream ended before its run did.");
        try {
          for await (const block of blocksOf(response)) {
            retries.progress();
            if (block.startsWith("data:")) batch.push(block);
            else if (block === ": fresh" && last) batch.push(STARTING_OVER);
            else if (block.startsWith("id:")) {
              [cursor, last] = [block.slice(3).trim(), batch.at(-1) ?? last];
              const started = batch.findLast((each) => each.startsWith(STARTED));
              if (started) onRun(JSON.parse(started.slice(5)).runId);
              if (ENDING.test(last)) onRun(undefined);
              yield batch;
              batch = [];
            }
          }
          // An error of the server's own has no cursor after it.
          const isFinal =
            batch.length === 1 && ENDING.test(batch[0]) && !GO_ELSEWHERE.test(batch[0]);
          if (isFinal) return yield batch;
        } catch (error) {
          failure = error;
        }
        if (ENDING.test(last)) return;
        await retries.pauseAfter(failure);
        response = await open(cursor);
        if (!response.ok) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
      }
    }

    const first = await open("");
    if (!first.ok) return first;
    const [source, encoder] = [batches(first), new TextEncoder()];
    const body = new ReadableStream({
      async pull(controller) {
        const { done, value } = await source.next();
        if (done) controller.close();
        else controller.enqueue(encoder.encode(`${value.join("\n\n")}\n\n`));
      },
      cancel: () => over.abort(),
    });
    return new Response(body, { headers: first.headers });
  };
}

async function* blocksOf(response: Response): AsyncGenerator<string> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    rest += read.value;
    if (read.value.includes("\n")) {
      const blocks = rest.split("\n\n");
      rest = blocks.pop() ?? "";
      yield* blocks;
    }
  }
}
