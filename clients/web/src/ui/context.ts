import { RunStatus } from "@threadkeep/client";
import { createContext, use } from "react";
import { useStore } from "zustand";
import type { Conversation, View } from "../state/conversation";

export const ConversationContext = createContext<Conversation | undefined>(undefined);

export function useConversation(): Conversation {
  const conversation = use(ConversationContext);
  if (!conversation) throw new Error("No conversation is open.");
  return conversation;
}

/** Renders again only when the selected part changes. */
export function useView<Part>(select: (view: View) => Part): Part {
  return useStore(useConversation().view, select);
}

export function useIsLive(): boolean {
  return useView(({ thread }) => thread?.status === RunStatus.LIVE);
}
