/**
 * One open thread: what assistant-ui is shown of it, and what the user does to it. The server's
 * stream is the only source of the conversation. A command shows ahead of it until it is there.
 */
import { type AGUIEvent, EventType, type Message } from "@ag-ui/core";
import type {
  AddToolResultOptions,
  ExportedMessageRepository,
  RespondToToolApprovalOptions,
} from "@assistant-ui/react";
import { create } from "@bufbuild/protobuf";
import {
  type Answer,
  answering,
  Conversation,
  type Entry,
  explain,
  type Question,
  type Target,
  verdict,
} from "../conversation/index.js";
import { oncePerFrame } from "../conversation/time.js";
import {
  Behind,
  IfBusy,
  newId,
  type Run,
  RunError,
  RunSchema,
  RunStatus,
  reasonOf,
  type Threadkeep,
} from "../index.js";
import { Customs } from "./customs.js";
import { type Group, type GroupedRun, grouped, makesCall } from "./groups.js";
import type { Settings } from "./input.js";
import { mainOf } from "./messages.js";
import { Replies } from "./replies.js";
import { SharedState } from "./state.js";
import { recall, remember } from "./tab.js";
import { Tree } from "./tree.js";
import type { InterruptResponse, RunConfig, ThreadkeepExtras } from "./types.js";

/** What a session needs of the page. */
export interface Host {
  settings(runConfig: RunConfig): Settings;
  onError(error: unknown): void;
  showThinking: boolean;
}

export interface Shown {
  isLoading: boolean;
  isRunning: boolean;
  messageRepository: ExportedMessageRepository;
  extras: ThreadkeepExtras;
}

/** A run that was asked for. */
interface Start {
  message?: Message;
  /** The user message that `message` is in place of. */
  replaces?: Group;
  answers?: [Question, Answer][];
}

const NO_QUESTIONS: Question[] = [];

export class Session {
  readonly tree = new Tree();
  readonly #conversation: Conversation;
  readonly #customs = new Customs();
  readonly #replies = new Replies();
  readonly #state = new SharedState(oncePerFrame(() => this.#publish()));
  readonly #subscribers = new Set<() => void>();
  #shown: Shown;
  #head?: GroupedRun;
  #questions = NO_QUESTIONS;
  /** The calls that the newest run said it waits for. */
  #listedCalls?: string[];
  /** A run that the stream does not show yet. */
  #early?: { run: Run; message?: Message; state: unknown };
  /** The end of a branch that was picked, and that the stream does not show yet. */
  #picked?: { runId: string; isStored: boolean };
  #notice?: string;
  /** The last run that this tab asked for. Other tabs leave its tool calls alone. */
  #ownRunId: string | undefined;
  /** The run whose results were last sent. If that failed, they go with the next message. */
  #triedRunId?: string;
  #runConfig: RunConfig;
  #commands: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly keep: Threadkeep,
    private readonly target: Target,
    private readonly host: Host,
  ) {
    const listener = {
      onEvents: (events: AGUIEvent[], isFresh: boolean) => this.#take(events, isFresh),
      onRefusal: (error: unknown) => host.onError(error),
    };
    this.#conversation = new Conversation(keep, target, listener, { isWhole: true });
    this.#conversation.subscribe(() => {
      this.#publish();
      this.#sendResults();
    });
    this.#ownRunId = recall(`run:${target.threadId}`);
    this.#shown = this.#show();
  }

  readonly getShown = (): Shown => this.#shown;

  readonly subscribe = (onChange: () => void): (() => void) => {
    this.#subscribers.add(onChange);
    return () => this.#subscribers.delete(onChange);
  };

  /** Follows the thread until the result is called. */
  follow(): () => void {
    return this.#conversation.follow();
  }

  /** Resolves once the message is stored. With no message, the agent runs on what is there. */
  send(message: Message | undefined, runConfig: RunConfig, replaces?: Group): Promise<void> {
    this.#runConfig = runConfig;
    if (replaces) this.#replies.results.clear();
    return this.#start({ message, replaces });
  }

  stop(): Promise<void> {
    const run = this.#head?.run;
    const live = this.#conversation.getView().thread;
    const isAhead = run?.status !== RunStatus.LIVE && live?.status === RunStatus.LIVE;
    if (run?.status !== RunStatus.LIVE && !isAhead) return Promise.resolve();
    return this.command(async () => {
      const runId = isAhead ? live.headRunId : run?.runId;
      await this.keep.runs.cancelRun({ ...this.target, runId }).catch((error) => {
        if (reasonOf(error) !== "NO_LIVE_RUN") throw error;
      });
    });
  }

  async switchTo(nodeId: string): Promise<void> {
    const runId = this.tree.nodes.get(nodeId)?.group.run.runId;
    if (!runId) return;
    const picked = { runId, isStored: false };
    this.#picked = picked;
    this.#replies.results.clear();
    await this.command(async () => {
      try {
        const through = { case: "runId" as const, value: runId };
        await this.keep.history.switchBranch({ ...this.target, through });
        picked.isStored = true;
      } catch (error) {
        if (this.#picked === picked) this.#picked = undefined;
        throw error;
      }
    });
  }

  vote(nodeId: string, rating: number, comment?: string): Promise<void> {
    const group = this.tree.nodes.get(nodeId)?.group;
    return this.command(async () => {
      const messageId = group && mainOf(group)?.message.id;
      if (!messageId) throw new Error("There is no answer to vote on.");
      await this.keep.history.setFeedback({ ...this.target, messageId, rating, comment });
    });
  }

  ownsCall(callId: string): boolean {
    return this.#runOfCall(callId) === this.#ownRunId;
  }

  addResult(result: AddToolResultOptions): void {
    const runId = this.#runOfCall(result.toolCallId);
    if (!runId) return;
    this.#replies.addResult(runId, result);
    this.#triedRunId = undefined;
    this.#publish();
    this.#sendResults();
  }

  approve({ approvalId, approved, reason }: RespondToToolApprovalOptions): Promise<void> {
    const question = this.#question(approvalId);
    const said = verdict(question, approved);
    const payload = reason && typeof said === "object" ? { ...said, reason } : said;
    this.#replies.answer(question, { status: "resolved", payload }, { approved, reason });
    return this.#sendAnswers();
  }

  /** Runs a call after those before it. A failure is shown, and then thrown. */
  command(call: () => Promise<unknown>): Promise<void> {
    this.dismiss();
    const done = this.#commands.then(call).then(
      () => this.#publish(),
      (error) => {
        this.#notice = explain(error);
        this.#publish();
        this.host.onError(error);
        throw error;
      },
    );
    this.#commands = done.catch(() => {}); // The caller has the error.
    return done;
  }

  dismiss(): void {
    this.#notice = undefined;
    this.#publish();
  }

  readonly #respond = async (responses: readonly InterruptResponse[]): Promise<void> => {
    for (const { interruptId, ...answer } of responses) {
      this.#replies.answer(this.#question(interruptId), answer);
    }
    await this.#sendAnswers();
  };

  readonly #setState = (state: unknown): void => {
    this.#state.unsent = state;
    this.#publish();
  };

  #question(id: string): Question {
    const found = this.#questions.find((each) => each.id === id);
    if (!found) throw new Error(`The agent does not wait for an answer to "${id}".`);
    return found;
  }

  #runOfCall(id: string): string | undefined {
    const { entries } = this.#conversation.getView();
    return entries?.findLast((entry) => makesCall(entry, id))?.run.runId;
  }

  async #sendAnswers(): Promise<void> {
    const answers = this.#questions.map((each) => [each, this.#replies.answerTo(each)] as const);
    if (!answers.length || answers.some(([, answer]) => !answer)) return this.#publish();
    try {
      await this.#start({ answers: answers as [Question, Answer][] });
    } catch (error) {
      for (const [question] of answers) this.#replies.reopen(question);
      this.#publish();
      throw error;
    }
  }

  #sendResults(): void {
    const head = this.#head;
    if (head?.run.status !== RunStatus.WAITING || head.run.runId === this.#triedRunId) return;
    if (this.#questions.length || !this.#replies.completes(head, this.#listedCalls)) return;
    this.#triedRunId = head.run.runId;
    this.#start({}).catch(() => {}); // It is shown.
  }

  #start({ message, replaces, answers }: Start): Promise<void> {
    const parentRunId = replaces ? replaces.run.parentRunId : this.#head?.run.runId;
    const status = RunStatus.LIVE;
    const run = create(RunSchema, { runId: newId(), parentRunId, status, siblingCount: 1 });
    const results = [...this.#replies.results];
    const early = { run, message, state: this.#state.unsent };
    [this.#early, this.#picked, this.#ownRunId] = [early, undefined, run.runId];
    remember(`run:${this.target.threadId}`, run.runId);

    return this.command(async () => {
      try {
        const settings = this.host.settings(this.#runConfig);
        const { forwardedPropsJson = "{}", ...answer } = answers ? answering(answers) : {};
        const extraJson = JSON.stringify({
          ...settings,
          forwardedProps: { ...settings.forwardedProps, ...JSON.parse(forwardedPropsJson) },
          messages: [...results.map(([, result]) => result), ...(message ? [message] : [])],
          state: early.state,
        });
        await this.#ask(run, { ...answer, extraJson }, !!message, !!replaces);
      } catch (error) {
        if (this.#early === early) this.#early = undefined;
        throw error;
      }
      for (const [callId] of results) this.#replies.results.delete(callId);
    });
  }

  /** Resolves once the run is stored. It goes on without its caller. */
  async #ask(run: Run, input: object, interrupts: boolean, forks: boolean): Promise<void> {
    const ifBusy = interrupts ? IfBusy.INTERRUPT : IfBusy.REJECT;
    const behind = forks ? Behind.BRANCH : Behind.APPEND;
    const request = { ...this.target, requestId: run.runId, input, ifBusy, behind };
    for await (const { events } of this.keep.run(request)) {
      // A request can join a run that is there already.
      if (events[0]?.kind.case === "runStarted") run.runId = events[0].kind.value.runId;
      return;
    }
  }

  #take(events: AGUIEvent[], isFresh: boolean): void {
    if (isFresh) this.#state.replace({});
    for (const event of events) {
      this.#state.take(event);
      this.#customs.take(event);
      if (event.type === EventType.RUN_STARTED) {
        // The run's patches apply to the state that it was sent.
        const state =
          event.runId === this.#early?.run.runId ? this.#early.state : event.input?.state;
        if (state && Object.keys(state).length) this.#state.replace(state);
      } else if (event.type === EventType.RUN_FINISHED) {
        const listed = event.outcome?.type === "success" ? event.outcome.pendingToolCallIds : [];
        this.#listedCalls = listed?.length ? listed : undefined;
      } else if (event.type === EventType.RUN_ERROR && !isFresh) {
        this.host.onError(new RunError(event.message, event.code ?? ""));
      }
    }
  }

  #publish(): void {
    this.#shown = this.#show();
    this.#conversation.setNeeded(this.#shown.isRunning);
    for (const onChange of this.#subscribers) onChange();
  }

  #show(): Shown {
    const { entries, questions, connection, refusal, thread } = this.#conversation.getView();
    const runs = this.#runsOf(entries ?? []);
    const { run } = this.#head ?? {};
    const isWaiting = run?.status === RunStatus.WAITING;
    this.#questions = isWaiting && questions[0]?.runId === run.runId ? questions : NO_QUESTIONS;
    for (const question of this.#questions) this.#replies.ask(question);
    this.tree.update(runs.values(), {
      head: this.#head,
      waitsFor: this.#questions.length ? "interrupt" : isWaiting ? "tool-calls" : undefined,
      marksOf: this.#replies.marksOf,
      showThinking: this.host.showThinking,
    });

    const isCutOff = connection === "lost" && !entries;
    const trouble = refusal ? explain(refusal) : isCutOff ? "The server cannot be reached." : "";
    const extras: ThreadkeepExtras = {
      connection,
      interrupts: this.#questions,
      respond: this.#respond,
      state: this.#state.value,
      setState: this.#setState,
    };
    const before: ThreadkeepExtras | undefined = this.#shown?.extras;
    const isSame = (["connection", "interrupts", "state"] as const).every(
      (key) => before?.[key] === extras[key],
    );
    return {
      isLoading: !entries && !this.#early && !refusal,
      isRunning: run?.status === RunStatus.LIVE || thread?.status === RunStatus.LIVE,
      messageRepository: this.tree.export(this.#notice ?? trouble),
      extras: before && isSame ? before : extras,
    };
  }

  /** Groups the entries with what is ahead of them, and finds the head. */
  #runsOf(entries: Entry[]): Map<string, GroupedRun> {
    const runOf = (id?: string) => entries.findLast(({ run }) => run.runId === id)?.run;
    if (this.#early && runOf(this.#early.run.runId)) {
      this.#state.acknowledge(this.#early.state);
      this.#early = undefined;
    }
    if (this.#picked?.isStored && !runOf(this.#picked.runId)?.rolledBack) this.#picked = undefined;
    const early = this.#early ? [{ ...this.#early, key: "" }] : [];
    const all: Entry[] = [...this.#customs.among(entries), ...early];
    const runs = grouped(all);
    const headId = this.#picked?.runId ?? all.findLast(({ run }) => !run.rolledBack)?.run.runId;
    this.#head = runs.get(headId ?? "");
    return runs;
  }
}
