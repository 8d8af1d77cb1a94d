import {
  HttpAgent,
  type HttpAgentConfig,
  type RunAgentInput,
  runHttpRequest,
  transformHttpEventStream,
} from "@ag-ui/client";
import { DEFAULT_TIMEOUT_MS, Retries } from "./retries.js";
import { fetchPatiently, resuming } from "./sse.js";

export interface ThreadkeepAgentConfig extends HttpAgentConfig {
  /** What to do with a message while the thread has a live run. It is rejected by default. */
  ifBusy?: "reject" | "enqueue" | "interrupt";
  /** How long a dropped stream has to come back. 30 s by default. */
  timeoutMs?: number;
  /** For a server with `--history-path` or `--cancel-path`. */
  historyPath?: string;
  cancelPath?: string;
}

/** The official client, with `connectAgent()` that restores and `abortRun()` that stops. */
export class ThreadkeepAgent extends HttpAgent {
  private config: ThreadkeepAgentConfig;
  // What the run was asked for with, and its id once it has started.
  private current?: { input: RunAgentInput; runId?: string };

  constructor(config: ThreadkeepAgentConfig) {
    super(config);
    this.config = config;
  }

  override run(input: RunAgentInput) {
    return this.stream(`/?if_busy=${this.config.ifBusy ?? "reject"}`, input);
  }

  protected override connect(input: RunAgentInput) {
    this.abortController = new AbortController();
    return this.stream(`${this.config.historyPath ?? "/history"}?follow=true`, input);
  }

  /** Stops the run on the server. Its stream then ends by itself, with the text kept. */
  override abortRun(): void {
    this.stop().catch(() => this.disconnect());
  }

  /** As `abortRun`, but resolves once the run has stopped, with whether one was live. */
  async stop(): Promise<boolean> {
    const { input = this.prepareRunAgentInput(), runId } = this.current ?? {};
    // Naming the run makes the request safe to repeat.
    const query = runId ? `?run_id=${encodeURIComponent(runId)}` : "";
    const url = this.address(`${this.config.cancelPath ?? "/cancel"}${query}`);
    const init = { ...this.requestInit({ ...input, messages: [], state: {} }), signal: undefined };
    const response = await fetchPatiently(this.fetch, url, init, new Retries(this.timeoutMs));
    if (!response.ok && response.status !== 404) throw new Error(await response.text());
    return response.ok;
  }

  /** Leaves the run to go on by itself. */
  disconnect(): void {
    super.abortRun();
  }

  override clone(): ThreadkeepAgent {
    const cloned = super.clone() as ThreadkeepAgent;
    cloned.config = this.config;
    return cloned;
  }

  private get timeoutMs(): number {
    return this.config.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  }

  private address(path: string): string {
    return this.url.replace(/\/$/, "") + path;
  }

  private stream(path: string, input: RunAgentInput) {
    const current: typeof this.current = { input };
    this.current = current;
    const fetch = resuming(this.fetch, this.timeoutMs, (runId) => {
      current.runId = runId;
    });
    const open = () => fetch(this.address(path), this.requestInit(input));
    return transformHttpEventStream(runHttpRequest(open));
  }
}
