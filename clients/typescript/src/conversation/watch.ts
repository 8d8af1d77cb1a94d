/** Keeps a stream open for as long as the tab is in view, or has a need of it. */
import type { StreamOptions } from "../client.js";
import { isOutage } from "./failures.js";
import { pause } from "./time.js";

export interface Watcher<Response> {
  open(options: StreamOptions): AsyncIterable<Response>;
  /** The next response waits for this one's promise. */
  onResponse(response: Response, signal: AbortSignal): Promise<void>;
  onDrop(): void;
  /** Nothing more is tried until the tab next comes into view. */
  onRefusal(error: unknown): void;
  /** Whether to stay open in a hidden tab. */
  isNeeded?(): boolean;
}

export interface Watch {
  /** To be called when the answer of `isNeeded` changes. */
  review(): void;
  end(): void;
}

/** Three of the server's heartbeats. A connection can die without a word. */
const SILENCE_MS = 45_000;

export function watch<Response>(watcher: Watcher<Response>): Watch {
  const listening = new AbortController();
  let current: AbortController | undefined;
  // A browser opens six connections to a server, for all of its tabs together.
  const isWanted = () =>
    !listening.signal.aborted && (!globalThis.document?.hidden || !!watcher.isNeeded?.());
  const restart = () => {
    current?.abort();
    current = isWanted() ? new AbortController() : undefined;
    if (current) follow(current.signal);
  };
  const review = () => {
    if (isWanted() !== !!current) restart();
  };
  const giveUp = () => {
    watcher.onDrop();
    restart();
  };

  async function follow(signal: AbortSignal): Promise<void> {
    let silence = setTimeout(giveUp, SILENCE_MS);
    signal.addEventListener("abort", () => clearTimeout(silence));
    try {
      for await (const response of watcher.open({ signal, onRetry: watcher.onDrop })) {
        clearTimeout(silence);
        await watcher.onResponse(response, signal);
        signal.throwIfAborted();
        silence = setTimeout(giveUp, SILENCE_MS);
      }
    } catch (error) {
      clearTimeout(silence);
      if (!signal.aborted && !isOutage(error)) return watcher.onRefusal(error);
    }
    await pause(1000);
    if (!signal.aborted) giveUp();
  }

  globalThis.document?.addEventListener("visibilitychange", review, listening);
  globalThis.addEventListener?.("online", restart, listening);
  globalThis.addEventListener?.("offline", giveUp, listening);
  restart();
  return {
    review,
    end: () => {
      listening.abort();
      restart();
    },
  };
}
