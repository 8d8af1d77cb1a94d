/** What the user has to be told, outside of any conversation. */
import { ConnectError } from "@connectrpc/connect";
import { create } from "zustand";
import { isOutage, isUnauthenticated } from "./server";

export const useNotices = create(() => ({ notice: "", needsToken: false }));

export function notify(notice: string): void {
  useNotices.setState({ notice });
}

export function report(error: unknown): void {
  if (isUnauthenticated(error)) useNotices.setState({ needsToken: true });
  else notify(explain(error));
}

export function explain(error: unknown): string {
  if (!(error instanceof ConnectError)) return error instanceof Error ? error.message : `${error}`;
  return isOutage(error) ? "The server cannot be reached." : error.rawMessage;
}
