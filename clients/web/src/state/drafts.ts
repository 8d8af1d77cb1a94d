/** What has been typed into each thread and not sent. It outlasts a reload. */
import { create } from "zustand";
import type { Attachment } from "./attachments";
import { report } from "./notices";
import { load, save, tellOtherTabs, whenToldOf } from "./storage";

export interface Draft {
  text: string;
  attachments: Attachment[];
}

export const EMPTY: Draft = { text: "", attachments: [] };
/** A new chat has no lasting id until its first message. */
export const NEW_CHAT = "";

const useDrafts = create<Record<string, Draft>>(() => ({}));
const restored = new Map<string, Promise<void>>();
/** The threads whose drafts were written in this tab, and not just read from storage. */
const written = new Set<string>();

// Tabs share one stored draft for a thread. When one has emptied that, another's takes its place.
whenToldOf("drafts", () => {
  for (const id of written) if (!isBlank(draftOf(id))) editDraft(id, draftOf(id));
});

export function useDraft(threadId: string): Draft {
  return useDrafts((drafts) => drafts[keyOf(threadId)] ?? EMPTY);
}

export function editDraft(threadId: string, edit: Partial<Draft>): void {
  const key = keyOf(threadId);
  useDrafts.setState({ [key]: { ...draftOf(threadId), ...edit } });
  // Each part has its own entry, so that a keystroke does not write the attachments again.
  const parts = Object.keys(edit) as (keyof Draft)[];
  written.add(threadId);
  restoreDraft(threadId)
    .then(() => Promise.all(parts.map((part) => save(`${key}:${part}`, draftOf(threadId)[part]))))
    .then(() => isBlank(draftOf(threadId)) && tellOtherTabs("drafts"))
    .catch(report);
}

/** Puts something into the input, after whatever is there. */
export function addToDraft(threadId: string, added: Partial<Draft>): void {
  editDraft(threadId, joined(draftOf(threadId), added));
}

export function restoreDraft(threadId: string): Promise<void> {
  const restoring = restored.get(threadId) ?? restore(threadId).catch(report);
  restored.set(threadId, restoring);
  return restoring;
}

async function restore(threadId: string): Promise<void> {
  const key = keyOf(threadId);
  const [text = "", attachments = []] = await Promise.all([
    load<string>(`${key}:text`),
    load<Attachment[]>(`${key}:attachments`),
  ]);
  useDrafts.setState({ [key]: joined({ text, attachments }, draftOf(threadId)) });
}

function joined(first: Draft, { text, attachments = [] }: Partial<Draft>): Draft {
  return {
    text: [first.text, text].filter(Boolean).join("\n\n"),
    attachments: [...first.attachments, ...attachments],
  };
}

export function isBlank({ text, attachments }: Draft): boolean {
  return !text.trim() && !attachments.length;
}

export function draftOf(threadId: string): Draft {
  return useDrafts.getState()[keyOf(threadId)] ?? EMPTY;
}

function keyOf(threadId: string): string {
  return `draft:${threadId}`;
}
