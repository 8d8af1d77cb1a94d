/**
 * Messages and commands that the server has not acknowledged. Each is stored before it is sent, and
 * sent under its own id, so a reload loses none and neither a retry nor a second tab repeats one.
 */
import type { CallOptions } from "@connectrpc/connect";
import { newId } from "@threadkeep/client";
import { type answering, explain, isOutage, pause } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { upload } from "./attachments";
import { startRun } from "./commands";
import { addToDraft, type Draft } from "./drafts";
import { notify, report } from "./notices";
import { caller, isUnauthenticated, keep } from "./server";
import { change, load, tellOtherTabs, whenToldOf } from "./storage";
import { refreshThreads } from "./threads";

/** The answers to a run's questions, or a new text for a queued message. */
export type Command =
  | { kind: "answer"; runId: string; input: ReturnType<typeof answering> }
  | { kind: "edit"; itemId: string };

/** A message, unless it has a command. Its text is then what the user typed for that. */
export interface Unsent extends Draft {
  id: string;
  threadId: string;
  command?: Command;
  /** Why the server would not take it. It then waits for the user. */
  refusal?: string;
}

const UPLOAD_MS = 120_000;
/** An acknowledged message stays this long, so that it does not blink before the stream has it. */
const HANDOVER_MS = 150;

export const useOutbox = create(() => ({
  unsent: [] as Unsent[],
  commands: [] as Unsent[],
  /** The latest one that the server would not take. */
  refused: undefined as Command | undefined,
}));
/** Both kinds, in the order in which they are to be sent. */
let waiting: Unsent[] = [];
let sending: { id: string; attempt: AbortController } | undefined;
/** The ids of messages that are back in the input, and that storage may not have let go of yet. */
const takenBack = new Set<string>();
const deleting = new Set<string>();

export function openOutbox(): void {
  whenToldOf("outbox", () => reread().catch(report));
  reread().catch(report);
}

export async function send(threadId: string, draft: Draft, command?: Command): Promise<void> {
  try {
    await edit((unsent) => [...unsent, { ...draft, id: newId(), threadId, command }]);
  } catch (error) {
    addToDraft(threadId, draft);
    throw error;
  }
}

export function resend({ id }: Unsent): Promise<void> {
  return mark(id, undefined);
}

export function takeBack(message: Unsent): Promise<void> {
  addToDraft(message.threadId, message);
  takenBack.add(message.id);
  adopt(waiting);
  return remove(message.id);
}

/** Holds a thread's messages back during its deletion, and drops them if that succeeds. */
export async function discardUnsent(threadId: string, deletion: () => Promise<void>) {
  deleting.add(threadId);
  try {
    await reread();
    await deletion();
    await edit((unsent) => unsent.filter((each) => each.threadId !== threadId));
  } finally {
    deleting.delete(threadId);
    await reread();
  }
}

function mark(id: string, refusal: string | undefined): Promise<void> {
  return edit((unsent) => unsent.map((each) => (each.id === id ? { ...each, refusal } : each)));
}

function remove(id: string): Promise<void> {
  return edit((unsent) => unsent.filter((each) => each.id !== id));
}

async function edit(how: (unsent: Unsent[]) => Unsent[]): Promise<void> {
  await change("outbox", how);
  tellOtherTabs("outbox");
  await reread();
}

async function reread(): Promise<void> {
  adopt((await load<Unsent[]>("outbox")) ?? []);
}

/** Shows these messages and sends them, and gives up on any other. */
function adopt(stored: Unsent[]): void {
  waiting = stored.filter(({ id }) => !takenBack.has(id));
  useOutbox.setState({
    unsent: waiting.filter(({ command }) => !command),
    commands: waiting.filter(({ command }) => command),
  });
  if (!sending) drain().catch(report);
  else if (!waiting.some((each) => each.id === sending?.id && isDue(each))) sending.attempt.abort();
}

function isDue({ refusal, threadId }: Unsent): boolean {
  return !refusal && !deleting.has(threadId);
}

/** One at a time, so that they arrive in the order in which they were written. */
async function drain(): Promise<void> {
  const next = () => waiting.find(isDue);
  try {
    for (let message = next(); message; message = next()) {
      sending = { id: message.id, attempt: new AbortController() };
      await deliver(message, sending.attempt.signal);
    }
  } finally {
    sending = undefined;
  }
}

async function bodyOf({ threadId, text, attachments }: Unsent, options: CallOptions) {
  if (!attachments.length) return { case: "content" as const, value: text };
  const uploaded = await Promise.all(attachments.map((each) => upload(threadId, each, options)));
  const parts = [
    ...(text ? [{ type: "text", text }] : []),
    ...uploaded.map(({ metadata, ...part }) => ({
      ...part,
      metadataJson: JSON.stringify(metadata),
    })),
  ];
  return { case: "contentParts" as const, value: { parts } };
}

async function request(unsent: Unsent, options: CallOptions) {
  const { id, threadId, text, command } = unsent;
  const target = { ...caller, threadId };
  if (command?.kind === "answer") return startRun(target, { ...command.input, runId: id }, options);
  if (command) {
    const edit = { itemId: command.itemId, change: { case: "text" as const, value: text } };
    return keep.queue.editItem({ ...target, ...edit, requestId: id }, options);
  }
  const messages = [{ id, role: "user", body: await bodyOf(unsent, options) }];
  return keep.queue.enqueue({ ...target, input: { runId: id, messages } }, options);
}

async function deliver(unsent: Unsent, signal: AbortSignal) {
  const { id, threadId, text, command } = unsent;
  try {
    await request(unsent, { signal, timeoutMs: UPLOAD_MS });
  } catch (error) {
    if (isUnauthenticated(error)) throw error;
    if (isOutage(error)) return pause(500);
    if (!command) return mark(id, explain(error));
    // What it was for is gone, so there is nothing to try again.
    if (text) addToDraft(threadId, { text });
    notify(explain(error) + (text && " Your text is kept in the input."));
    useOutbox.setState({ refused: command });
    return remove(id);
  }
  refreshThreads();
  await pause(HANDOVER_MS);
  await remove(id);
}
