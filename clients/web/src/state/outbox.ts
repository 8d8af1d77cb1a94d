/**
 * Messages that the server has not acknowledged. Each is stored before it is sent, and sent under
 * its own id, so a reload loses none and neither a retry nor a second tab repeats one.
 */
import type { CallOptions } from "@connectrpc/connect";
import { newId } from "@threadkeep/client";
import { explain, isOutage, pause } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { upload } from "./attachments";
import { addToDraft, type Draft } from "./drafts";
import { report } from "./notices";
import { caller, isUnauthenticated, keep } from "./server";
import { change, load, tellOtherTabs, whenToldOf } from "./storage";
import { refreshThreads } from "./threads";

export interface Unsent extends Draft {
  id: string;
  threadId: string;
  /** Why the server would not take it. It then waits for the user. */
  refusal?: string;
}

const UPLOAD_MS = 120_000;
/** An acknowledged message stays this long, so that it does not blink before the stream has it. */
const HANDOVER_MS = 150;

export const useOutbox = create(() => ({ unsent: [] as Unsent[] }));
let sending: { id: string; attempt: AbortController } | undefined;
/** The ids of messages that are back in the input, and that storage may not have let go of yet. */
const takenBack = new Set<string>();

export function openOutbox(): void {
  whenToldOf("outbox", () => reread().catch(report));
  reread().catch(report);
}

export async function send(threadId: string, draft: Draft): Promise<void> {
  try {
    await edit((unsent) => [...unsent, { ...draft, id: newId(), threadId }]);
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
  adopt(useOutbox.getState().unsent);
  return remove(message.id);
}

export function discardUnsent(threadId: string): Promise<void> {
  return edit((unsent) => unsent.filter((each) => each.threadId !== threadId));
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
  const unsent = stored.filter(({ id }) => !takenBack.has(id));
  useOutbox.setState({ unsent });
  if (!sending) drain().catch(report);
  else if (!unsent.some(({ id }) => id === sending?.id)) sending.attempt.abort();
}

/** One at a time, so that they arrive in the order in which they were written. */
async function drain(): Promise<void> {
  const next = () => useOutbox.getState().unsent.find(({ refusal }) => !refusal);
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

async function deliver(message: Unsent, signal: AbortSignal) {
  const { id, threadId } = message;
  const options = { signal, timeoutMs: UPLOAD_MS };
  try {
    const body = await bodyOf(message, options);
    const input = { runId: id, messages: [{ id, role: "user", body }] };
    await keep.queue.enqueue({ ...caller, threadId, input }, options);
  } catch (error) {
    if (isUnauthenticated(error)) throw error;
    return isOutage(error) ? pause(500) : mark(id, explain(error));
  }
  refreshThreads();
  await pause(HANDOVER_MS);
  await remove(id);
}
