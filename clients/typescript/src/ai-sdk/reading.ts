/** Makes UI messages of AG-UI messages. */
import type { Question } from "../conversation/questions.js";
import {
  decodeOutput,
  type Fields,
  isOutline,
  isSaid,
  isSettled,
  isTool,
  original,
  REF,
  type Shown,
} from "./stored.js";
import type { Transcript } from "./transcript.js";

/** The tool whose part stands for a question that is about no call. */
export const QUESTION_TOOL = "interrupt";

// A live answer is read again for each batch of tokens, and its results may be large.
const outcomes = new WeakMap<Fields, Fields>();

/** All that lies between two user messages is one answer. */
export function readAll({ messages, questions, open }: Transcript): Shown[] {
  const results = resultsIn(messages);
  const shown: Shown[] = [];
  let group: Fields[] = [];
  const close = (asked: Question[]) => {
    const answer = readAnswer(group, open, asked, results);
    if (answer) shown.push(answer);
    group = [];
  };
  for (const message of messages) {
    if (isSaid(message)) {
      close([]);
      shown.push(readSaid(message));
    } else group.push(message);
  }
  close(questions);
  return shown;
}

export function readAnswer(
  group: Fields[],
  open: Set<string>,
  questions: Question[],
  results = resultsIn(group),
): Shown | undefined {
  const outline = group.find(isOutline);
  const parts: Fields[] = [];
  let id: string | undefined;
  // The outline has all that follows it, but for the steps that were taken back.
  for (const message of outline ? group.slice(0, group.indexOf(outline)) : group) {
    addPlain(message, parts, open, results);
    if (parts.length) id ??= message.id;
  }
  if (outline) {
    const byId = new Map(group.map((message) => [message.id, message]));
    for (const part of outline.content.parts) parts.push(filled(part, byId, results));
    return { ...outline.content, id: id ?? outline.content.id, role: "assistant", parts };
  }
  for (const question of questions) ask(question, parts);
  return parts.length ? { id: id ?? questions[0].runId, role: "assistant", parts } : undefined;
}

function resultsIn(messages: Fields[]): Map<string, Fields> {
  const results = messages.filter(({ role }) => role === "tool");
  return new Map(results.map((result) => [result.toolCallId, result]));
}

function readSaid({ id, role, content, metadata }: Fields): Shown {
  const { parts: others, metadata: own } = metadata?.aiSdk ?? {};
  const parts: Fields[] =
    typeof content === "string" ? [{ type: "text", text: content }] : content.map(saidPart);
  for (const [at, part] of others ?? []) parts.splice(at, 0, part);
  const rest = own === undefined ? {} : { metadata: own };
  return { id, role: role === "user" ? role : "system", ...rest, parts };
}

function saidPart({ type, text, source, metadata }: Fields): Fields {
  if (type === "text") return { ...metadata?.aiSdk, type, text };
  const mediaType = source.mimeType ?? `${type.replace("document", "application")}/*`;
  const url = source.type === "data" ? `data:${mediaType};base64,${source.value}` : source.value;
  const named = metadata?.filename ? { filename: metadata.filename } : {};
  return { mediaType, ...named, ...metadata?.aiSdk, type: "file", url };
}

function filled(listed: Fields, byId: Map<string, Fields>, results: Map<string, Fields>): Fields {
  if (!(REF in listed)) return listed;
  const { [REF]: ref, ...part } = listed;
  const message = byId.get(ref);
  if (!isTool(part)) return { ...part, text: message?.content ?? "" };
  const call = message?.toolCalls?.[0];
  if (part.state === "input-streaming") {
    return call?.function.arguments ? { ...part, rawInput: call.function.arguments } : part;
  }
  const own = byId.get(`${ref}.result`);
  const result = own ?? results.get(call?.id);
  const isDue = part.state === "output-available" && !("output" in part);
  // The outline does not know of a result that the client gave.
  const isGiven = !own && !isSettled(part);
  return result && (isDue || isGiven) ? { ...part, ...outcomeOf(result) } : part;
}

function outcomeOf(result: Fields): Fields {
  let outcome = outcomes.get(result);
  if (!outcome) {
    const output = result.content ? { output: decodeOutput(result.content) } : {};
    outcome =
      result.error === undefined
        ? { state: "output-available", ...output }
        : { state: "output-error", errorText: result.error };
    outcomes.set(result, outcome);
  }
  return outcome;
}

/** Adds the parts of a message from an AG-UI agent. */
function addPlain(
  message: Fields,
  parts: Fields[],
  open: Set<string>,
  results: Map<string, Fields>,
) {
  const { id, role, content, toolCalls = [] } = message;
  const hasText = (role === "assistant" || role === "reasoning") && content;
  if (!(hasText || toolCalls.length || role === "activity")) return;
  // `sendAutomaticallyWhen` sends again for as long as the last step has finished calls.
  const last = parts.findLast((part) => !part.type.startsWith("data-"));
  if (!last || (hasText && isTool(last))) parts.push({ type: "step-start" });
  if (role === "activity") parts.push({ type: `data-${message.activityType}`, id, data: content });
  if (hasText) {
    const kind = role === "reasoning" ? { type: role, id } : { type: "text" };
    parts.push({ ...kind, text: content, state: open.has(id) ? "streaming" : "done" });
  }
  for (const call of toolCalls) {
    parts.push(plainCall(call, open.has(`call ${call.id}`), results.get(call.id)));
  }
}

function plainCall(call: Fields, isOpen: boolean, result?: Fields): Fields {
  const { name, arguments: text } = call.function;
  const part = { type: `tool-${name}`, toolCallId: call.id };
  const input = isOpen ? text : decodeOutput(text || "{}");
  if (result) return { ...part, input, ...outcomeOf(result) };
  if (input !== text) return { ...part, state: "input-available", input };
  return { ...part, state: "input-streaming", ...(text && { rawInput: text }) };
}

function ask({ id, toolCallId, reason, message, responseSchema }: Question, parts: Fields[]) {
  const approval = { id, ...(message && { requestReason: message }) };
  const asked = { state: "approval-requested", approval };
  const at = parts.findIndex((p) => p.state === "input-available" && p.toolCallId === toolCallId);
  if (at >= 0) parts[at] = { ...parts[at], ...asked };
  else {
    const tool = { type: "dynamic-tool", toolName: QUESTION_TOOL, toolCallId: `question ${id}` };
    parts.push({ ...tool, input: { reason, message, responseSchema }, ...asked });
  }
}

/** The thread's id for the call that a part shows. */
export function callIdOf({ toolCallId }: Fields, group: Fields[]): string {
  const ids: string[] = group.flatMap(({ toolCalls = [] }) =>
    toolCalls.map(({ id }: Fields) => id),
  );
  return ids.findLast((id) => id === toolCallId || original(id) === toolCallId) ?? toolCallId;
}
