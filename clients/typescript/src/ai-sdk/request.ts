/** Works out what to ask of the server, from the messages that a chat holds. */
import { type Question, verdict } from "../conversation/questions.js";
import { callIdOf, readAnswer } from "./reading.js";
import { type Fields, isSettled, isTool, type Shown } from "./stored.js";
import type { Transcript } from "./transcript.js";
import { write, writeResult } from "./writing.js";

/** Gives the thread's newest turns that fit in so many messages, or else all. */
type Read = (limit?: number) => Promise<Transcript>;

export interface Request {
  messages: Fields[];
  resume?: Fields[];
  parentRunId?: string;
  /** LangGraph's own way to answer. */
  command?: Fields;
}

/** For a chat that ends in an answer: the outputs and approvals that it has added to that. */
export function goingOn(messages: Shown[], thread: Transcript): Request {
  if (thread.turn.said?.id !== messages.findLast(({ role }) => role === "user")?.id) {
    throw new Error("The chat has gone on elsewhere since this answer. Load its messages again.");
  }
  return additions(messages[messages.length - 1], thread, false);
}

/**
 * For a chat that ends in a user message. `newest` is the thread's newest user message as this
 * page last saw it. A chat that has dropped that one means to branch. Others are at worst stale.
 */
export async function saying(messages: Shown[], newest: string | undefined, read: Read) {
  const hasNewest = messages.some(({ id }) => id === newest);
  const first = messages.findLastIndex(({ role }) => role === "assistant") + 1;
  const [before, asked] = [messages[first - 1], messages.slice(0, first).findLast(isUser)];
  let thread: Transcript | undefined;
  let plan: Plan = { unsent: messages.slice(first), branches: !hasNewest };
  if (!hasNewest && messages.length > 1) {
    thread = await read();
    plan = fork(messages, thread.messages);
  } else if (before?.parts.some(isTool) && messages.at(-1)?.id !== newest) thread = await read(1);
  const isAtEnd = asked && thread?.turn.said?.id === asked.id;
  const request: Request = thread && isAtEnd ? additions(before, thread, true) : { messages: [] };
  request.messages.push(...plan.unsent.flatMap(write));
  return { request, ...plan };
}

interface Plan {
  unsent: Shown[];
  /** Whether the server is to branch at the last message if it has that, or else at the start. */
  branches: boolean;
  /**
   * The first user message that the chat has dropped, to roll back to. An earlier message could not
   * mark that place, since a turn's last run may have only changed what came before it.
   */
  dropped?: string;
}

const isUser = ({ role }: { role?: string }) => role === "user";

function fork(messages: Shown[], stored: Fields[]): Plan {
  const said: string[] = stored.filter(isUser).map(({ id }) => id);
  const ids = new Set(said);
  const known = messages.findLastIndex(({ id }) => ids.has(id));
  if (known < 0) return { unsent: messages, branches: true };
  if (known === messages.length - 1) return { unsent: messages.slice(-1), branches: true };
  const next = messages.findIndex(({ role }, at) => at > known && role !== "assistant");
  const dropped = said[said.indexOf(messages[known].id) + 1];
  return { unsent: messages.slice(next), branches: false, dropped };
}

function additions(held: Shown, thread: Transcript, mayAbandon: boolean): Request {
  const { questions, open, turn } = thread;
  const tools = held.parts.filter(isTool);
  const stored = readAnswer(turn.answer, open, [])?.parts.filter(isTool) ?? [];
  const messages = stored.flatMap((part) => {
    const given = tools.findLast(({ toolCallId }) => toolCallId === part.toolCallId);
    const callId = callIdOf(part, turn.answer);
    const isAsked = questions.some(({ toolCallId }) => toolCallId === callId);
    const isNew = given && isSettled(given) && !isSettled(part) && !isAsked;
    return isNew ? [writeResult(given, callId)] : [];
  });
  const resume = questions.flatMap((question) => {
    const isItsPart = (part: Fields) =>
      part.approval?.id === question.id ||
      part.toolCallId === `question ${question.id}` ||
      callIdOf(part, turn.answer) === question.toolCallId;
    const answer = answerTo(question, tools.findLast(isItsPart));
    return answer ? [{ interruptId: question.id, ...answer }] : [];
  });
  if (!resume.length || (mayAbandon && resume.length < questions.length)) return { messages };
  const [{ isCommand, runId: parentRunId }] = questions;
  if (!isCommand) return { messages, resume, parentRunId };
  return { messages, command: { resume: resume[0].payload ?? { approved: false } }, parentRunId };
}

function answerTo(question: Question, part?: Fields): { status: string; payload?: unknown } | null {
  if (!part) return null;
  const { state, output, errorText, approval } = part;
  const resolved = (payload: unknown) => ({ status: "resolved", payload });
  if (question.reason === "tool_output")
    return isSettled(part) ? resolved({ output, errorText }) : null;
  if (state === "output-available") return resolved(output);
  if (state === "output-error") return { status: "cancelled" };
  if (state !== "approval-responded") return null;
  const { approved, reason } = approval;
  const payload = verdict(question, approved);
  if (payload === undefined && approved) {
    throw new Error(`The question ${question.id} asks for more than a yes. Use addToolOutput.`);
  }
  if (payload === undefined) return { status: "cancelled" };
  return resolved(question.responseSchema?.properties?.reason ? { approved, reason } : payload);
}
