/** Sorts a conversation's messages into those that assistant-ui shows as one. No I/O. */
import type { Message } from "@ag-ui/core";
import type { Entry } from "../conversation/index.js";
import type { Run } from "../index.js";

export type Said = Entry & { message: Message };

/** One message on screen. */
export interface Group {
  run: Run;
  isAnswer: boolean;
  /** Empty for an answer that has not begun, or never did. */
  said: Said[];
}

export interface GroupedRun {
  run: Run;
  parent?: GroupedRun;
  groups: Group[];
}

/** By run id, oldest first. */
export function grouped(entries: Entry[]): Map<string, GroupedRun> {
  const runs = new Map<string, GroupedRun>();
  let head: GroupedRun | undefined;
  for (const [runId, own] of Map.groupBy(entries, ({ run }) => run.runId)) {
    const { run } = own[0];
    // A run that is not listed yet has no siblings, not even itself, and goes on from the head.
    const parent = run.siblingCount ? runs.get(run.parentRunId) : head;
    const made: GroupedRun = { run, parent, groups: [] };
    for (const entry of own) if (entry.message) place(entry as Said, made);
    if (!run.imported && !made.groups.at(-1)?.isAnswer) {
      made.groups.push({ run, isAnswer: true, said: [] });
    }
    runs.set(runId, made);
    if (!run.rolledBack) head = made;
  }
  return runs;
}

export function hasText({ message }: Said): boolean {
  return message.role === "assistant" && !!message.content;
}

export function makesCall({ message }: Entry, id: string): boolean {
  return message?.role === "assistant" && !!message.toolCalls?.some((call) => call.id === id);
}

/** As in assistant-ui's AG-UI runtime, an answer goes on until a text begins under a new id. */
function place(said: Said, within: GroupedRun): void {
  const { message, run } = said;
  const caller = message.role === "tool" && callerOf(message.toolCallId, within);
  if (caller) {
    // A call has one result on screen, which is the current branch's if that has one.
    const answers = (other: Said) =>
      other.message.role === "tool" && other.message.toolCallId === message.toolCallId;
    const isOffBranch = run.rolledBack && (!caller.run.rolledBack || caller.said.some(answers));
    if (!isOffBranch) caller.said.push(said);
    return;
  }
  const isAnswer = !["user", "system", "developer"].includes(message.role);
  const last = within.groups.at(-1);
  if (!isAnswer || !last?.isAnswer) {
    within.groups.push({ run, isAnswer, said: [said] });
  } else if (hasText(said) && last.said.some(isNamed)) {
    const cut = last.said.findLastIndex((each) => each.message.role !== "reasoning") + 1;
    within.groups.push({ run, isAnswer, said: [...last.said.splice(cut), said] });
  } else {
    last.said.push(said);
  }
}

/** A call that names no message is put in one with the call's own id. */
function isNamed(said: Said): boolean {
  return said.message.role === "assistant" && !makesCall(said, said.message.id);
}

function callerOf(callId: string, from: GroupedRun): Group | undefined {
  for (let at: GroupedRun | undefined = from; at; at = at.parent) {
    const found = at.groups.findLast(({ said }) => said.some((each) => makesCall(each, callId)));
    if (found) return found;
  }
}
