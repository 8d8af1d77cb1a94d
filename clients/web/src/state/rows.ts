/** Lays a conversation out as the rows of a list. No I/O, and no React. */
import type { Message, ToolCall, ToolMessage, UserMessage } from "@ag-ui/core";
import { type Run, RunStatus, type Message as StoredMessage } from "@threadkeep/client";
import type { Entry } from "@threadkeep/client/conversation";

export type Row = { id: string; run: Run } & (
  | { kind: "user"; message: UserMessage; opensTurn: boolean }
  | { kind: "text" | "reasoning"; text: string; isGrowing: boolean }
  | { kind: "call"; call?: ToolCall; result?: ToolMessage; resumeJson?: string }
  /** The answers that its run began with. */
  | { kind: "decisions" }
  /** A word from the chat itself about its run. */
  | { kind: "note"; text: string }
  | { kind: "aside"; label: string; content: unknown }
  | { kind: "large" }
  /**
   * A failure or a stop. The latest one can be retried, by sending `asked` again. If tools may have
   * run since, that would run them again, so the agent is to go on from what it `endedOn`.
   */
  | { kind: "ending"; asked?: StoredMessage; endedOn?: "result" | "text" }
  /** Follows a stretch that is off the current branch. `run` is the last of that stretch. */
  | { kind: "divider"; isRollback: boolean; canCancel: boolean }
);

export function rowsOf(all: Entry[], canCancelRollback: boolean): Row[] {
  const entries = withoutOtherAttempts(all);
  const rows = withDividers(entries, withNotes(entries, rowMaker(entries)));
  const latest = rows.findLast((row) => row.kind === "divider" && row.isRollback);
  if (latest?.kind === "divider") latest.canCancel = canCancelRollback;
  return rows;
}

/** A message that was answered more than once is shown once, with a way to the other answers. */
function withoutOtherAttempts(entries: Entry[]): Entry[] {
  const shownIn = new Map<string, Run>();
  for (const { message, run } of entries) {
    if (message?.role === "user" && (shownIn.get(message.id)?.rolledBack ?? true)) {
      shownIn.set(message.id, run);
    }
  }
  const isHidden = new Map<string, boolean>();
  for (const { message, run } of entries) {
    if (!run.rolledBack) continue;
    if (message?.role === "user")
      isHidden.set(run.runId, shownIn.get(message.id)?.runId !== run.runId);
    else if (!isHidden.has(run.runId)) isHidden.set(run.runId, !!isHidden.get(run.parentRunId));
  }
  return entries.filter(({ run }) => !isHidden.get(run.runId));
}

function withDividers(entries: Entry[], rowsFor: (entry: Entry, at: number) => Row[]): Row[] {
  let above: Run | undefined;
  let isRollback = false;
  return entries.flatMap((entry, at): Row[] => {
    const { run } = entry;
    if (!run.rolledBack) {
      [above, isRollback] = [run, false];
      return rowsFor(entry, at);
    }
    // What was rolled back goes on from the turn above it. Any other stretch forked earlier.
    isRollback ||= !above || run.parentRunId === above.runId;
    if (entries[at + 1]?.run.rolledBack) return rowsFor(entry, at);
    const id = `${entry.key}divider`;
    return [...rowsFor(entry, at), { kind: "divider", id, run, isRollback, canCancel: false }];
  });
}

function withNotes(entries: Entry[], rowsFor: (entry: Entry, at: number) => Row[]) {
  const firstCut = entries.find(({ run }) => run.omittedMessages && !run.rolledBack);
  return (entry: Entry, at: number): Row[] => {
    const { key, run, message } = entry;
    const before = entries[at - 1]?.run.runId === run.runId ? entries[at - 1] : undefined;
    const rows = rowsFor(entry, at);
    const note = (text: string): Row => ({ kind: "note", id: key + text, run, text });
    if (!before && run.resumeJson) rows.unshift({ kind: "decisions", id: `${key}decisions`, run });
    if (entry === firstCut) {
      rows.unshift(note("From here on, the agent was not shown the oldest messages."));
    }
    const hasOutput = before && before.message?.role !== "user";
    if (!message && !hasOutput && run.status === RunStatus.SUCCEEDED && !run.imported) {
      rows.push(note("The agent finished without a reply."));
    }
    return rows;
  };
}

function rowMaker(entries: Entry[]): (entry: Entry, at: number) => Row[] {
  const calls = new Set<string>();
  const results = new Map<string, ToolMessage>();
  const resumes = new Map<string, string>();
  for (const { message, run } of entries) {
    if (run.resumeJson && !(run.rolledBack && resumes.has(run.parentRunId))) {
      resumes.set(run.parentRunId, run.resumeJson);
    }
    if (message?.role === "tool") results.set(message.toolCallId, message);
    for (const { id } of callsOf(message)) calls.add(id);
  }
  const current = entries.filter(({ run }) => !run.rolledBack);
  const asked = current.findLast(({ message }) => message?.role === "user");
  const turn = current.slice(asked && current.indexOf(asked));
  const hasActed = turn.some(({ run, message }) => run.resumeJson || message?.role === "tool");
  const said = turn.findLast(({ message }) => message && message.role !== "reasoning")?.message;
  const isText = said?.role === "assistant" && said.content && !callsOf(said).length;
  const again = hasActed
    ? ({ endedOn: isText ? "text" : "result" } as const)
    : { asked: asked?.stored };

  return (entry, at) => {
    const { key: id, run, message } = entry;
    const isGrowing = run.status === RunStatus.LIVE && at === entries.length - 1;
    if (entry.isTruncated) return [{ kind: "large", id, run }];
    switch (message?.role) {
      case undefined:
        if (run.status !== RunStatus.FAILED && run.status !== RunStatus.STOPPED) return [];
        return [{ kind: "ending", id, run, ...(entry === current.at(-1) && again) }];
      case "user": {
        const opensTurn = entries[at - 1]?.run.runId !== run.runId;
        return [{ kind: "user", id, run, message, opensTurn }];
      }
      case "assistant": {
        const text = message.content;
        const made = callsOf(message).map(
          (call): Row => ({
            kind: "call",
            id: id + call.id,
            run,
            call,
            result: results.get(call.id),
            resumeJson: resumes.get(run.runId),
          }),
        );
        return text
          ? [{ kind: "text", id, run, text, isGrowing: isGrowing && !made.length }, ...made]
          : made;
      }
      case "reasoning":
        return message.content
          ? [{ kind: "reasoning", id, run, text: message.content, isGrowing }]
          : [];
      case "tool":
        return calls.has(message.toolCallId) ? [] : [{ kind: "call", id, run, result: message }];
      case "activity":
        return [{ kind: "aside", id, run, label: message.activityType, content: message.content }];
      default:
        return [{ kind: "aside", id, run, label: "Instructions", content: message?.content }];
    }
  };
}

export function callsOf(message: Message | undefined): ToolCall[] {
  return (message?.role === "assistant" && message.toolCalls) || [];
}
