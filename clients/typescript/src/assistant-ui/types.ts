import type { Context } from "@ag-ui/core";
import type {
  AppendMessage,
  ExternalStoreAdapter,
  ExternalStoreSharedOptions,
} from "@assistant-ui/react";
import type { Options } from "../client.js";
import type { Answer, Question, View } from "../conversation/index.js";

export type RunConfig = AppendMessage["runConfig"];

export interface ThreadkeepRuntimeOptions extends Options, ExternalStoreSharedOptions {
  /** Where these are left out, the server decides. */
  app?: string;
  userId?: string;
  /** The thread to show. By default it is the one that this tab showed last, or a new one. */
  threadId?: string;
  /** The user has picked another thread. If you pass `threadId`, change it here. */
  onThreadIdChange?: (threadId: string) => void;
  /** Whether the agent's reasoning is shown. It is by default. */
  showThinking?: boolean;
  /** Gives more `context` entries for each run. */
  getRunContext?: (run: { runConfig: RunConfig }) => readonly Context[];
  /** Hears of each failure, which is also shown in the thread. */
  onError?: (error: unknown) => void;
  /** Attachments and feedback work without these. Votes are stored even if you pass `feedback`. */
  adapters?: Omit<NonNullable<ExternalStoreAdapter["adapters"]>, "threadList" | "voice">;
}

export type InterruptResponse = Answer & { interruptId: string };

/** What assistant-ui has no place of its own for. */
export interface ThreadkeepExtras<State = unknown> {
  connection: View["connection"];
  /** What the agent waits to be told. */
  interrupts: readonly Question[];
  /** Answers some of the interrupts. The agent goes on once all have an answer. */
  respond(responses: readonly InterruptResponse[]): Promise<void>;
  /** The state that is shared with the agent. */
  state: State | undefined;
  /** Replaces it. The agent gets it with the next run, and only then is it stored. */
  setState(state: State): void;
}
