/**
 * Gives the chunks that bring a chat's copy of an answer up to date. A live run, a replay after a
 * reload and a stream that starts over are all the same to it.
 */
import { type Fields, isTool, type Json, type Shown } from "./stored.js";

export class Teller {
  private parts: Fields[];
  private metadata: Json;
  private hasStarted: boolean;

  /** `held` is the answer that the chat goes on with, if it has one. */
  constructor(held?: Pick<Shown, "parts" | "metadata">) {
    this.parts = [...(held?.parts ?? [])];
    this.metadata = held?.metadata;
    this.hasStarted = held !== undefined;
  }

  *tell({ id, metadata, parts }: Shown): Generator<Fields> {
    if (!this.hasStarted) yield { type: "start", messageId: id, messageMetadata: metadata };
    else if (differs(metadata, this.metadata)) {
      yield { type: "message-metadata", messageMetadata: metadata };
    }
    [this.hasStarted, this.metadata] = [true, metadata];

    const step = this.parts.findLastIndex(({ type }) => type === "step-start") + 1;
    if (this.parts.some((was, at) => at >= step && !leadsTo(was, parts[at]))) {
      this.parts.length = step;
      yield { type: "reset-step" };
    }
    const count = this.parts.length;
    // A step's notes of running tools name their calls, and so must follow those.
    const notes: Fields[] = [];
    for (const [at, part] of parts.entries()) {
      const was = this.parts[at];
      // No chunk takes back a part of an earlier step.
      if (was === part || (was && !leadsTo(was, part))) continue;
      this.parts[at] = part;
      notes.push(...(part.runningToolResults?.slice(was?.runningToolResults?.length) ?? []));
      yield* changes(was, part, `part ${at}`);
    }
    // A chat draws a step's marker only with the next change.
    if (parts.length > count && parts.at(-1)?.type === "step-start") {
      yield { type: "start", messageId: id };
    }
    if (notes.length) yield { type: "finish-step", runningToolResults: notes };
  }
}

function differs(one: Json, other: Json): boolean {
  return one !== other && JSON.stringify(one) !== JSON.stringify(other);
}

function leadsTo(was: Fields, now?: Fields): boolean {
  if (was.type !== now?.type || was.toolCallId !== now?.toolCallId) return false;
  if (was.type !== "text" && was.type !== "reasoning") return true;
  return was.text === now?.text || (was.state === "streaming" && now?.text.startsWith(was.text));
}

function* changes(was: Fields | undefined, now: Fields, name: string): Generator<Fields> {
  if (now.type === "text" || now.type === "reasoning") yield* textChanges(was, now, now.id ?? name);
  else if (isTool(now)) yield* toolChanges(was, now);
  else if (now.type === "step-start") {
    if (!was) yield { type: "start-step" };
    const lateToolCallIds = now.lateToolCallIds?.slice(was?.lateToolCallIds?.length);
    if (lateToolCallIds?.length) yield { type: "finish-step", lateToolCallIds };
  }
  // The chat keeps a data chunk as its part, and alters it.
  else if (!was || differs(was.data, now.data)) yield { ...now };
}

function* textChanges(was: Fields | undefined, now: Fields, id: string): Generator<Fields> {
  const { type, text, state, providerMetadata, citations } = now;
  if (was && was.state !== "streaming") return;
  if (!was) yield { type: `${type}-start`, id, providerMetadata };
  const delta = text.slice(was?.text.length);
  if (delta || (was && was.providerMetadata !== providerMetadata)) {
    yield { type: `${type}-delta`, id, delta, providerMetadata };
  }
  if (state !== "streaming") yield { type: `${type}-end`, id, providerMetadata, citations };
}

function* toolChanges(was: Fields | undefined, now: Fields): Generator<Fields> {
  const { toolCallId, state, input, approval, errorText, output, preliminary } = now;
  const common = {
    toolCallId,
    providerExecuted: now.providerExecuted,
    toolMetadata: now.toolMetadata,
  };
  const call = {
    ...common,
    toolName: now.toolName ?? now.type.slice("tool-".length),
    ...(now.type === "dynamic-tool" && { dynamic: true }),
    title: now.title,
    providerMetadata: now.callProviderMetadata,
  };
  const result = { ...common, providerMetadata: now.resultProviderMetadata };
  const more = (text: string) => ({ type: "tool-input-delta", toolCallId, inputTextDelta: text });

  if (!was) yield { type: "tool-input-start", ...call, inputEncoding: now.inputEncoding };
  if (state === "input-streaming") {
    const delta = now.rawInput?.slice(was?.rawInput?.length);
    if (delta && (!was || was.state === state)) yield more(delta);
    return;
  }
  if (!was || was.state === "input-streaming" || differs(was.input, input)) {
    if (state === "output-error" && !approval) {
      return yield { type: "tool-input-error", ...call, ...result, input, errorText };
    }
    // `tool-input-available` would have `onToolCall` run a tool again that has its result.
    if (!was && state === "output-available") yield more(JSON.stringify(input) ?? "");
    else yield { type: "tool-input-available", ...call, input };
  }
  if (approval) yield* approvalChanges(was?.approval, approval, toolCallId);
  const isNew = was?.state !== state;
  if (state === "output-denied" && isNew) yield { type: "tool-output-denied", toolCallId };
  else if (state === "output-error" && (isNew || was?.errorText !== errorText)) {
    yield { type: "tool-output-error", ...result, errorText };
  } else if (state === "output-available") {
    if (!isNew && was?.preliminary === preliminary && !differs(was?.output, output)) return;
    yield { type: "tool-output-available", ...result, output, preliminary };
  }
}

function* approvalChanges(was: Fields | undefined, now: Fields, toolCallId: string) {
  const { id: approvalId, approved, reason, requestReason, descriptor, ...rest } = now;
  const isNew = was?.id !== approvalId;
  if (isNew) {
    const asked = { ...rest, reason: requestReason, approvalDescriptor: descriptor };
    yield { type: "tool-approval-request", approvalId, toolCallId, ...asked };
  }
  if (approved !== undefined && (isNew || was?.approved !== approved)) {
    yield { type: "tool-approval-response", approvalId, approved, reason };
  }
}
