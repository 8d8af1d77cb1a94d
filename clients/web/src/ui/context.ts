import { RunStatus } from "@threadkeep/client";
import type { Conversation, View } from "@threadkeep/client/conversation";
import { createContext, use, useSyncExternalStore } from "react";

export const ConversationContext = createContext<Conversation | undefined>(undefined);

export function useConversation(): Conversation {
  const conversation = use(ConversationContext);
  if (!conversation) throw new Error("No conversation is open.");
  return conversation;
}

/** Renders again only when the selected part changes. */
export function useView<Part>(select: (view: View) => Part): Part {
  const { subscribe, getView } = useConversation();
  return useSyncExternalStore(subscribe, () => select(getView()));
}

export function useIsLive(): boolean {
  return useView(({ thread }) => thread?.status === RunStatus.LIVE);
}

/** What to say of something that is in the outbox. */
export function useDelivery(): string {
  const isConnected = useView((view) => view.connection === "connected");
  return isConnected ? "Sending…" : "Will be sent when the connection is back";
}
