/** The cache of what is asked for rather than streamed: the thread list and files. */
import { QueryCache, QueryClient } from "@tanstack/react-query";
import { report } from "./notices";
import { isUnauthenticated } from "./server";

export const queries = new QueryClient({
  // Any other error is shown in place.
  queryCache: new QueryCache({ onError: (error) => isUnauthenticated(error) && report(error) }),
  // The SDK retries, and a server on this machine is there even when the browser is offline.
  defaultOptions: { queries: { retry: false, networkMode: "always", refetchOnReconnect: true } },
});

/** An answer that is on its way may be from before the change, so it is not waited for. */
export async function refresh(queryKey: string[]): Promise<void> {
  await queries.cancelQueries({ queryKey });
  await queries.invalidateQueries({ queryKey });
}
