/** The SDK's conversation, tied to the rest of the page. */
import { EventType } from "@ag-ui/core";
import { Conversation } from "@threadkeep/client/conversation";
import { refreshFiles } from "./files";
import { notify, report } from "./notices";
import { caller, isUnauthenticated, keep } from "./server";
import { refreshThreads } from "./threads";

/** What the thread list shows of a thread, or is ordered by. */
const LISTED = ["title", "status", "headRunId"] as const;

export function conversationOf(threadId: string): Conversation {
  const target = { ...caller, threadId };
  return new Conversation(keep, target, {
    onThread: (thread, before) => {
      if (before && LISTED.some((field) => before[field] !== thread[field])) refreshThreads();
    },
    onEvent: (event) => {
      if (event.type === EventType.CUSTOM && event.name === "threadkeep.file_conflicts") {
        notify("Files that someone else had changed were left as they are.");
      }
    },
    onHistory: () => refreshFiles(threadId),
    onRefusal: (error) => isUnauthenticated(error) && report(error),
  });
}
