/**
 * One thread as it stands. A stream tells of each change. Runs that have ended are listed, which
 * gives their status and forks, and only the live one is folded here.
 */
import { type AGUIEvent, type CustomEvent, EventType, type RunStartedEvent } from "@ag-ui/core";
import { Code, ConnectError } from "@connectrpc/connect";
import {
  eventToAgUi,
  type QueueItem,
  type Thread,
  type WatchThreadResponse,
} from "@threadkeep/client";
import { createStore } from "zustand";
import { refreshFiles } from "./files";
import { type Entry, History, type Target } from "./history";
import type { LiveRun } from "./live";
import { explain, notify, report } from "./notices";
import { type Question, questionsAt } from "./questions";
import { caller, isUnauthenticated } from "./server";
import { refreshThreads } from "./threads";
import { oncePerFrame } from "./time";
import { watch } from "./watch";

export interface View {
  connection: "connecting" | "connected" | "lost" | "refused";
  refusal?: string;
  thread?: Thread;
  queue: QueueItem[];
  /** Absent until the first page has come. */
  entries?: Entry[];
  hasOlder: boolean;
  questions: Question[];
}

/** What the thread list shows of a thread, or is ordered by. */
const LISTED = ["title", "status", "headRunId"] as const;
const AT_FIRST: View = { connection: "connecting", queue: [], hasOlder: false, questions: [] };

/** The official client takes long to start, and a thread at rest is shown without it. */
const loadFold = () =>
  import("./live").catch(() => {
    throw new ConnectError("Part of the page did not load. Please refresh it.", Code.NotFound);
  });

export class Conversation {
  readonly target: Target;
  /** Changes at most once a frame, however fast the tokens come. */
  readonly view = createStore(() => AT_FIRST);
  readonly #history: History;
  #next = AT_FIRST;
  #stored?: Entry[];
  #live?: LiveRun;
  /** The run that the stream is in, which is shown once the list before it is up to date. */
  #streaming?: LiveRun;
  /** LangGraph's questions in that run. */
  #asked: CustomEvent[] = [];
  #connection = AbortSignal.abort();

  constructor(threadId: string) {
    this.target = { ...caller, threadId };
    this.#history = new History(this.target);
  }

  /** Follows the thread until the result is called. */
  follow(): () => void {
    return watch(this.target, {
      onResponse: (response, signal) => this.#take(response, signal),
      onDrop: () => this.#show({ connection: "lost" }),
      onRefusal: (error) => {
        this.#show({ connection: "refused" });
        if (isUnauthenticated(error)) report(error);
        else this.#show({ refusal: explain(error) });
      },
    });
  }

  loadOlder(): void {
    const signal = this.#connection;
    this.#history.loadOlder(signal).then(
      () => this.#showHistory(),
      (error) => signal.aborted || report(error),
    );
  }

  async #take({ thread, queue, fresh, events }: WatchThreadResponse, signal: AbortSignal) {
    this.#connection = signal;
    this.#show({ connection: "connected" });
    if (queue) this.#show({ queue: queue.items });
    if (thread) this.#takeThread(thread);

    const told = events.map(eventToAgUi) as AGUIEvent[];
    const ending = await this.#takeEvents(told);
    if (fresh || told.some(isEnding)) {
      await (fresh ? this.#history.reload(signal) : this.#history.catchUp(signal));
      this.#showHistory();
      refreshFiles(this.target.threadId);
    }
    this.#live = this.#streaming;
    if (ending) this.#show({ questions: questionsAt(ending, this.#asked) });
    else if (this.#live) this.#show({ questions: AT_FIRST.questions });
  }

  /** Folds those of the newest run, and returns its ending if that is among them. */
  async #takeEvents(events: AGUIEvent[]): Promise<AGUIEvent | undefined> {
    const start = events.findLast(isStart);
    const newest = start ? events.slice(events.indexOf(start)) : events;
    const ending = newest.find(isEnding);
    if (start) {
      this.#asked = [];
      this.#streaming = ending
        ? undefined
        : new (await loadFold()).LiveRun(start.runId, this.#publish);
    }
    for (const event of newest) {
      this.#streaming?.apply(event);
      if (event.type === EventType.CUSTOM) this.#takeCustom(event);
    }
    if (ending) this.#streaming = undefined;
    return ending;
  }

  #takeThread(thread: Thread): void {
    const before = this.#next.thread;
    this.#show({ thread });
    if (before && LISTED.some((field) => before[field] !== thread[field])) refreshThreads();
  }

  #takeCustom(event: CustomEvent): void {
    if (event.name === "on_interrupt") this.#asked.push(event);
    if (event.name === "threadkeep.file_conflicts") {
      notify("Files that someone else had changed were left as they are.");
    }
  }

  #showHistory(): void {
    this.#stored = this.#history.entries;
    this.#show({ hasOlder: this.#history.hasOlder });
  }

  #show(change: Partial<View>): void {
    this.#next = { ...this.#next, ...change };
    this.#publish();
  }

  readonly #publish = oncePerFrame(() => {
    const entries = this.#stored && (this.#live?.after(this.#stored) ?? this.#stored);
    this.view.setState({ ...this.#next, entries });
  });
}

function isStart(event: AGUIEvent): event is RunStartedEvent {
  return event.type === EventType.RUN_STARTED && !isDivider(event);
}

function isEnding(event: AGUIEvent): boolean {
  const { type } = event;
  return (type === EventType.RUN_FINISHED || type === EventType.RUN_ERROR) && !isDivider(event);
}

/** A long snapshot is cut into runs that are no runs of the thread. */
function isDivider(event: AGUIEvent): boolean {
  return event.metadata?.threadkeep?.divider === true;
}
