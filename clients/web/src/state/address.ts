/** The address names the open thread, after its `#`. Without one, a new chat is open. */
import { newId } from "@threadkeep/client";
import { create } from "zustand";

export const useAddress = create(read);
addEventListener("hashchange", () => useAddress.setState(read()));

export function linkTo(threadId?: string): string {
  return `#${new URLSearchParams(threadId ? { thread: threadId } : {})}`;
}

export function openThread(threadId?: string): void {
  location.hash = linkTo(threadId);
  // The next key can come before `hashchange`, and belongs in this thread's draft.
  if (threadId) useAddress.setState(read());
}

function read() {
  const named = new URLSearchParams(location.hash.slice(1)).get("thread");
  return { threadId: named || newId(), isNew: !named };
}
