/** The server that sent this page, and who we are to it. */
import { Code, ConnectError } from "@connectrpc/connect";
import { createThreadkeep } from "@threadkeep/client";
import { token } from "./token";

const { origin, pathname } = location;

export const serverUrl = origin + pathname;
export const keep = createThreadkeep({ url: serverUrl, token });

/**
 * As the server has named us, before anything is shown. It goes into every request, so that one is
 * refused if a cookie has meanwhile become someone else's.
 */
export const caller = { app: "", userId: "" };

export function isUnauthenticated(error: unknown): boolean {
  return ConnectError.from(error).code === Code.Unauthenticated;
}
