import {
  type AgentSubscriber,
  HttpAgent,
  type HttpAgentConfig,
  type Message,
  type RunAgentInput,
  runHttpRequest,
  transformHttpEventStream,
} from "@ag-ui/client";
import { DEFAULT_TIMEOUT_MS, Retries } from "./retries.js";
import { fetchPatiently, resuming } from "./sse.js";

export interface ThreadkeepAgentConfig extends HttpAgentConfig {
  /** What to do with a message while the thread has a live run. It is rejected by default. */
  ifBusy?: "reject" | "enqueue" | "interrupt";
  /**
   * What a request means that lacks the thread's newest turns. By default it starts a branch if
   * the application has removed the newest message, as to edit or reload, and otherwise appends.
   */
  behind?: "append" | "branch";
  /** How long a dropped stream has to come back. 30 s by default. */
  timeoutMs?: number;
  /** For a server with `--history-path` or `--cancel-path`. */
  historyPath?: string;
  cancelPath?: string;
}

/** What an agent has been told of a thread by the server. */
interface Told {
  threadId: string;
  /** The newest message of the user or the assistant. */
  messageId?: string;
  /** The newest run that finished, and so the one that asked any open question. */
  runId?: string;
}

/** The official client, with `connectAgent()` that restores and `abortRun()` that stops. */
export class ThreadkeepAgent extends HttpAgent {
  private config: ThreadkeepAgentConfig;
  // What the run was asked for with, and its id once it has started.
  private current?: { input: RunAgentInput; runId?: string };
  private told?: Told;

  // Clones share their subscribers, so this one goes by the agent that it is given.
  private static listener: AgentSubscriber = {
    onRunStartedEvent: ({ agent, input, messages }) =>
      (agent as ThreadkeepAgent).note(input, messages),
    onRunErrorEvent: ({ agent, input, messages }) =>
      (agent as ThreadkeepAgent).note(input, messages),
    onRunFinishedEvent: ({ agent, input, messages, event }) =>
      (agent as ThreadkeepAgent).note(input, messages, event.runId),
  };

  constructor(config: ThreadkeepAgentConfig) {
    super(config);
    this.config = config;
    this.subscribe(ThreadkeepAgent.listener);
  }

  override run(input: RunAgentInput) {
    const { messageId, runId } = this.told?.threadId === input.threadId ? this.told : ({} as Told);
    const isAnswer = input.resume?.length || input.forwardedProps?.command?.resume !== undefined;
    const hasDropped = messageId && !input.messages.some(({ id }) => id === messageId);
    const { ifBusy = "reject", behind = hasDropped ? "branch" : "append" } = this.config;
    const parentRunId = input.parentRunId ?? (isAnswer ? runId : undefined);
    return this.stream(`/?if_busy=${ifBusy}&behind=${behind}`, { ...input, parentRunId });
  }

  protected override connect(input: RunAgentInput) {
    this.abortController = new AbortController();
    // With no id of ours, the stream has that of the thread's newest run.
    const path = `${this.config.historyPath ?? "/history"}?follow=true`;
    return this.stream(path, { ...input, runId: "" });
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
    cloned.told = this.told;
    return cloned;
  }

  private note({ threadId }: RunAgentInput, messages: readonly Message[], finished?: string): void {
    const newest = messages.findLast(({ role }) => role === "user" || role === "assistant");
    const runId = finished ?? (this.told?.threadId === threadId ? this.told.runId : undefined);
    this.told = { threadId, messageId: newest?.id, runId };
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
