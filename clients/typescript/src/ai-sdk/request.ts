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
 * page last saw it. A chat that has dropped that one means to branch, and others are at worst stale.
 */
export async function saying(messages: Shown[], newest: string | undefined, read: Read) {
  const branches = !messages.some(({ id }) => id === newest);
  const first = messages.findLastIndex(({ role }) => role === "assistant") + 1;
  const [before, asked] = [messages[first - 1], messages.slice(0, first).findLast(isUser)];
  let request: Request = { messages: [] };
  let thread: Transcript | undefined;
  if (branches && messages.length > 1) thread = await read();
  else if (before?.parts.some(isTool) && messages.at(-1)?.id !== newest) thread = await read(1);
  if (thread && asked && thread.turn.said?.id === asked.id) {
    request = additions(before, thread, true);
  }
  const [anchor, rest] =
    branches && thread ? fork(messages, thread.messages) : [[], messages.slice(first)];
  request.messages = [...anchor, ...request.messages, ...rest.flatMap(write)];
  return { request, branches };
}

const isUser = ({ role }: { role?: string }) => role === "user";

/** The last stored message that the chat goes on from, and the chat's messages after that. */
function fork(messages: Shown[], stored: Fields[]): [Fields[], Shown[]] {
  const places = new Map(stored.map(({ id }, at) => [id, at]));
  const known = messages.slice(0, -1).findLastIndex((each) => isUser(each) && places.has(each.id));
  if (known < 0) return [[], messages];
  const start = places.get(messages[known].id) as number;
  const end = stored.findIndex((each, at) => at > start && isUser(each));
  const turn = stored.slice(start, end < 0 ? undefined : end);
  const anchor = turn.findLast(({ role }) => ["user", "assistant", "tool"].includes(role));
  const { id, role, toolCallId } = anchor as Fields;
  const next = messages.findIndex((each, at) => at > known && each.role !== "assistant");
  return [[{ id, role, toolCallId }], messages.slice(next)];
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
