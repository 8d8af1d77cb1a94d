/** What the user has to be told, outside of any conversation. */
import { explain } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { isUnauthenticated } from "./server";

export const useNotices = create(() => ({ notice: "", needsToken: false }));

export function notify(notice: string): void {
  useNotices.setState({ notice });
}

export function report(error: unknown): void {
  if (isUnauthenticated(error)) useNotices.setState({ needsToken: true });
  else notify(explain(error));
}
