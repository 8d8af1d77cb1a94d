import { Code, ConnectError } from "@connectrpc/connect";
import { mayPass } from "../errors.js";

/** Whether the server gave no answer, so that asking again may help. */
export function isOutage(error: unknown): boolean {
  const { code } = ConnectError.from(error);
  return mayPass(error) || code === Code.DeadlineExceeded || code === Code.Canceled;
}

/** What to tell the user of an error. */
export function explain(error: unknown): string {
  if (!(error instanceof ConnectError)) return error instanceof Error ? error.message : `${error}`;
  return isOutage(error) ? "The server cannot be reached." : error.rawMessage;
}
