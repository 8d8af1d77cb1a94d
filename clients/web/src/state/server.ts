/** The server that sent this page, and who we are to it. */
import { Code, ConnectError } from "@connectrpc/connect";
import { createThreadkeep } from "@threadkeep/client";

const { origin, pathname, search } = location;
const query = new URLSearchParams(search);
const TOKEN_KEY = `threadkeep:${pathname}:token`;

export const token = sessionStorage.getItem(TOKEN_KEY) ?? "";
export const serverUrl = origin + pathname;
export const keep = createThreadkeep({ url: serverUrl, token });

/** Goes into every request. Where a field is empty, the server decides. */
export const caller = { app: query.get("app") ?? "", userId: query.get("user") ?? "" };

/** Keeps one user's drafts and unsent messages from the next one in the same browser. */
export const scope = JSON.stringify([pathname, caller.app, subjectOf(token) ?? caller.userId]);

/** All that matters is stored, so the simplest way to change users is to start over. */
export function signIn(token: string): void {
  sessionStorage.setItem(TOKEN_KEY, token);
  location.reload();
}

export function isUnauthenticated(error: unknown): boolean {
  return ConnectError.from(error).code === Code.Unauthenticated;
}

function subjectOf(jwt: string): unknown {
  try {
    return JSON.parse(atob(jwt.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"))).sub;
  } catch {
    return undefined; // A service key, or no token.
  }
}
