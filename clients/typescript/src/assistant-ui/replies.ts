/** Gathers the page's tool results and answers, since the server takes all of a run's at once. */
import type { Message } from "@ag-ui/core";
import type { AddToolResultOptions } from "@assistant-ui/react";
import { type Answer, type Question, verdict } from "../conversation/index.js";
import type { GroupedRun } from "./groups.js";
import { toolMessage } from "./input.js";
import type { Marks } from "./messages.js";

type Decision = { approved: boolean; reason?: string } | { resolution: "cancelled" };

export class Replies {
  /** Results that the server does not have yet, by call id. */
  readonly results = new Map<string, Message>();
  readonly #answers = new Map<string, Answer>();
  readonly #marks = new Map<string, Marks>();

  /** The same object until one of them changes. */
  readonly marksOf = (runId: string): Marks | undefined => this.#marks.get(runId);

  addResult(runId: string, given: AddToolResultOptions): void {
    const { toolCallId, result, isError, artifact } = given;
    this.results.set(toolCallId, toolMessage(given));
    this.#mark(runId, toolCallId, { result, isError, artifact });
  }

  /** Whether the run's calls, or those of them that it listed, have a result at last. */
  completes({ groups }: GroupedRun, listed?: string[]): boolean {
    const messages = groups.flatMap(({ said }) => said.map(({ message }) => message));
    const done = new Set(messages.map((each) => each.role === "tool" && each.toolCallId));
    const calls = messages.flatMap((each) => ("toolCalls" in each && each.toolCalls) || []);
    const open = (listed ?? calls.map(({ id }) => id)).filter((id) => !done.has(id));
    return open.length > 0 && open.every((id) => this.results.has(id));
  }

  /** Shows a yes-or-no question about a call as that call's approval. */
  ask(question: Question): void {
    const { runId, toolCallId } = question;
    if (toolCallId && !this.marksOf(runId)?.[toolCallId]?.approval) this.#showApproval(question);
  }

  answer(question: Question, answer: Answer, decision = decisionIn(answer)): void {
    this.#answers.set(keyOf(question), answer);
    this.#showApproval(question, decision);
  }

  reopen(question: Question): void {
    this.#answers.delete(keyOf(question));
    this.#showApproval(question);
  }

  answerTo(question: Question): Answer | undefined {
    return this.#answers.get(keyOf(question));
  }

  #showApproval(question: Question, decision?: Decision): void {
    const { id, runId, toolCallId, message: prompt } = question;
    if (!toolCallId || verdict(question, true) === undefined) return;
    this.#mark(runId, toolCallId, { approval: { id, prompt, ...decision } });
  }

  #mark(runId: string, callId: string, mark: Marks[string]): void {
    const marks = this.marksOf(runId);
    this.#marks.set(runId, { ...marks, [callId]: { ...marks?.[callId], ...mark } });
  }
}

function decisionIn(answer: Answer): Decision {
  const { approved, reason } = Object(answer.status === "resolved" && answer.payload);
  return typeof approved === "boolean" ? { approved, reason } : { resolution: "cancelled" };
}

function keyOf({ runId, id }: Question): string {
  return JSON.stringify([runId, id]);
}
