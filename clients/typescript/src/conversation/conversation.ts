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
  type Threadkeep,
  type WatchThreadResponse,
} from "../index.js";
import { type Entry, History, type Target } from "./history.js";
import type { LiveRun } from "./live.js";
import { type Question, questionsAt } from "./questions.js";
import { oncePerFrame } from "./time.js";
import { type Watch, watch } from "./watch.js";

export interface View {
  connection: "connecting" | "connected" | "lost" | "refused";
  /** The error with which the server refused to show the thread. */
  refusal?: unknown;
  thread?: Thread;
  queue: QueueItem[];
  /** Absent until the first page has come. */
  entries?: Entry[];
  hasOlder: boolean;
  questions: Question[];
}

/** Hears of things as they happen, which the view may merge or leave out. */
export interface Listener {
  onThread?(thread: Thread, before: Thread | undefined): void;
  /** All events as they come. With `isFresh`, they start over with a snapshot. */
  onEvents?(events: AGUIEvent[], isFresh: boolean): void;
  /** Each event of the newest run. After a drop, they may start over with `RUN_STARTED`. */
  onEvent?(event: AGUIEvent): void;
  /** The stored messages were listed anew: at first, after a run, or after a move of the head. */
  onHistory?(): void;
  onRefusal?(error: unknown): void;
}

const AT_FIRST: View = { connection: "connecting", queue: [], hasOlder: false, questions: [] };

/** The official client takes long to start, and a thread at rest is shown without it. */
const loadFold = () =>
  import("./live.js").catch(() => {
    throw new ConnectError("Part of the page did not load. Please refresh it.", Code.NotFound);
  });

export class Conversation {
  readonly #subscribers = new Set<() => void>();
  readonly #history: History;
  #view = AT_FIRST;
  #next = AT_FIRST;
  #stored?: Entry[];
  #live?: LiveRun;
  /** The run that the stream is in, which is shown once the list before it is up to date. */
  #streaming?: LiveRun;
  /** LangGraph's questions in that run. */
  #asked: CustomEvent[] = [];
  #connection = AbortSignal.abort();
  #watch?: Watch;
  #isNeeded = false;

  constructor(
    private readonly keep: Threadkeep,
    readonly target: Target,
    private readonly listener: Listener = {},
    /** `isWhole` lists every message at once, and not only the newest page. */
    { isWhole = false } = {},
  ) {
    this.#history = new History(keep, target, isWhole);
  }

  /** Changes at most once a frame, however fast the tokens come. */
  readonly getView = (): View => this.#view;

  /** Tells of each change of the view, until the result is called. */
  readonly subscribe = (onChange: () => void): (() => void) => {
    this.#subscribers.add(onChange);
    return () => this.#subscribers.delete(onChange);
  };

  /** Follows the thread until the result is called. */
  follow(): () => void {
    // History comes in pages, so the snapshot need only have the turn that may be live.
    const request = { ...this.target, limit: 1, lifecycle: false, metadata: false };
    this.#watch = watch({
      open: (options) => this.keep.watch(request, options),
      isNeeded: () => this.#isNeeded,
      onResponse: (response, signal) => this.#take(response, signal),
      onDrop: () => this.#show({ connection: "lost" }),
      onRefusal: (error) => {
        this.#show({ connection: "refused", refusal: error });
        this.listener.onRefusal?.(error);
      },
    });
    return this.#watch.end;
  }

  /** Whether to go on following in a hidden tab, as one must that runs tools for the agent. */
  setNeeded(isNeeded: boolean): void {
    this.#isNeeded = isNeeded;
    this.#watch?.review();
  }

  async loadOlder(): Promise<void> {
    const signal = this.#connection;
    try {
      await this.#history.loadOlder(signal);
      this.#showHistory();
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async #take({ thread, queue, fresh, events }: WatchThreadResponse, signal: AbortSignal) {
    this.#connection = signal;
    this.#show({ connection: "connected", refusal: undefined });
    if (queue) this.#show({ queue: queue.items });
    if (thread) this.#takeThread(thread);

    const told = events.map(eventToAgUi) as AGUIEvent[];
    this.listener.onEvents?.(told, fresh);
    const ending = await this.#takeEvents(told);
    if (fresh || told.some(isEnding)) {
      await (fresh ? this.#history.reload(signal) : this.#history.catchUp(signal));
      this.#showHistory();
      this.listener.onHistory?.();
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
      if (event.type === EventType.CUSTOM && event.name === "on_interrupt") this.#asked.push(event);
      this.listener.onEvent?.(event);
    }
    if (ending) this.#streaming = undefined;
    return ending;
  }

  #takeThread(thread: Thread): void {
    const before = this.#next.thread;
    this.#show({ thread });
    this.listener.onThread?.(thread, before);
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
    this.#view = { ...this.#next, entries };
    for (const onChange of this.#subscribers) onChange();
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
