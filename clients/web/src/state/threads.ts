/** The user's threads. */
import { useInfiniteQuery } from "@tanstack/react-query";
import { reasonOf } from "@threadkeep/client";
import { refresh } from "./queries";
import { caller, keep } from "./server";
import { tellOtherTabs, whenToldOf } from "./storage";

const queryKey = ["threads"];
/** No stream tells of the threads that are not open. */
const POLL_MS = 10_000;

whenToldOf("threads", () => refresh(queryKey));

export function useThreads() {
  return useInfiniteQuery({
    queryKey,
    queryFn: ({ pageParam: pageToken, signal }) =>
      keep.history.listThreads({ ...caller, pageToken }, { signal }),
    initialPageParam: "",
    getNextPageParam: (page) => page.nextPageToken || undefined,
    select: ({ pages }) => pages.flatMap((page) => page.threads),
    refetchInterval: POLL_MS,
  });
}

export function refreshThreads(): Promise<void> {
  tellOtherTabs("threads");
  return refresh(queryKey);
}

export async function renameThread(threadId: string, title: string): Promise<void> {
  await keep.history.updateThread({ ...caller, threadId, title });
  await refreshThreads();
}

export async function deleteThread(threadId: string, signal: AbortSignal): Promise<void> {
  await keep.history.deleteThread({ ...caller, threadId }, { signal }).catch((error) => {
    if (reasonOf(error) !== "THREAD_NOT_FOUND") throw error;
  });
  await refreshThreads();
}
