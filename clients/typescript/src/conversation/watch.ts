/** Keeps a thread's stream open for as long as the tab is in view. */
import type { Threadkeep, WatchThreadResponse } from "../index.js";
import { isOutage } from "./failures.js";
import type { Target } from "./history.js";
import { pause } from "./time.js";

export interface Watcher {
  /** The next response waits for this one's promise. */
  onResponse(response: WatchThreadResponse, signal: AbortSignal): Promise<void>;
  onDrop(): void;
  /** Nothing more is tried until the tab next comes into view. */
  onRefusal(error: unknown): void;
}

/** Three of the server's heartbeats. A connection can die without a word. */
const SILENCE_MS = 45_000;

/** Returns the function that ends it. */
export function watch(keep: Threadkeep, target: Target, watcher: Watcher): () => void {
  let current = new AbortController();
  const restart = () => {
    current.abort();
    current = new AbortController();
    // A browser opens six connections to a server, for all of its tabs together.
    if (!globalThis.document?.hidden) follow(current.signal);
  };
  const giveUp = () => {
    watcher.onDrop();
    restart();
  };

  async function follow(signal: AbortSignal): Promise<void> {
    let silence = setTimeout(giveUp, SILENCE_MS);
    signal.addEventListener("abort", () => clearTimeout(silence));
    try {
      // History comes in pages, so the snapshot need only have the turn that may be live.
      const request = { ...target, limit: 1, lifecycle: false, metadata: false };
      for await (const response of keep.watch(request, { signal, onRetry: watcher.onDrop })) {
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

  const listening = new AbortController();
  globalThis.document?.addEventListener("visibilitychange", restart, listening);
  globalThis.addEventListener?.("online", restart, listening);
  globalThis.addEventListener?.("offline", giveUp, listening);
  restart();
  return () => {
    listening.abort();
    current.abort();
  };
}
