/** The user's threads, kept in step with the server. */
import type { ExternalStoreThreadData } from "@assistant-ui/react";
import { timestampMs } from "@bufbuild/protobuf/wkt";
import { watch } from "../conversation/watch.js";
import type { Thread, Threadkeep, WatchThreadsResponse } from "../index.js";

/** The most that one page has. assistant-ui's list of an external store cannot ask for more. */
const PAGE_SIZE = 200;

interface Listed {
  isLoading: boolean;
  threads: ExternalStoreThreadData<"regular">[];
  archivedThreads: ExternalStoreThreadData<"archived">[];
}

export const NOT_LISTED: Listed = { isLoading: true, threads: [], archivedThreads: [] };

/** Tells of each change, until the result is called. */
export function followThreads(
  keep: Threadkeep,
  caller: { app?: string; userId?: string },
  onChange: (listed: Listed) => void,
  onRefusal: (error: unknown) => void,
): () => void {
  const request = { ...caller, pageSize: PAGE_SIZE };
  const held = new Map<string, Thread>();
  const hold = (threads: Thread[]) => {
    for (const thread of threads) held.set(thread.threadId, thread);
  };
  return watch<WatchThreadsResponse>({
    open: (options) => keep.watchThreads(request, options),
    onResponse: async ({ fresh, threads, deletedThreadIds }, signal) => {
      if (fresh) {
        const archived = await keep.history.listThreads({ ...request, archived: true }, { signal });
        held.clear();
        hold(archived.threads);
      } else if (!threads.length && !deletedThreadIds.length) return;
      hold(threads);
      for (const id of deletedThreadIds) held.delete(id);
      onChange(listOf([...held.values()]));
    },
    onDrop: () => {}, // The open thread tells of an outage.
    onRefusal: (error) => {
      onChange({ ...NOT_LISTED, isLoading: false });
      onRefusal(error);
    },
  }).end;
}

function listOf(threads: Thread[]): Listed {
  const time = ({ updateTime }: Thread) => (updateTime ? timestampMs(updateTime) : 0);
  threads.sort((a, b) => time(b) - time(a));
  const those = <Status extends "regular" | "archived">(status: Status) =>
    threads
      .filter(({ archived }) => archived === (status === "archived"))
      .map(({ threadId: id, title, metadataJson }) => ({
        status,
        id,
        remoteId: id,
        title: title || undefined,
        custom: metadataJson ? JSON.parse(metadataJson) : undefined,
      }));
  return { isLoading: false, threads: those("regular"), archivedThreads: those("archived") };
}
