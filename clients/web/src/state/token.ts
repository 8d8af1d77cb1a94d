/** The token that the user has pasted. Each tab has its own, and signing out ends them all. */
import { newId } from "@threadkeep/client";

const TOKEN = `threadkeep:${location.pathname}:token`;
/** Names the latest sign-out. A tab that slept through it has an older name with its token. */
const SIGN_OUT = `threadkeep:${location.pathname}:sign-out`;

const isCurrent = () => sessionStorage.getItem(SIGN_OUT) === localStorage.getItem(SIGN_OUT);
if (!isCurrent()) sessionStorage.removeItem(TOKEN);

export const token = sessionStorage.getItem(TOKEN) ?? "";

for (const event of ["storage", "pageshow"]) {
  addEventListener(event, () => token && !isCurrent() && location.reload());
}

/** All that matters is stored, so the simplest way to change users is to start over. */
export function signIn(token: string): void {
  const latest = localStorage.getItem(SIGN_OUT);
  if (latest) sessionStorage.setItem(SIGN_OUT, latest);
  else sessionStorage.removeItem(SIGN_OUT);
  sessionStorage.setItem(TOKEN, token);
  location.reload();
}

export function signOut(): void {
  localStorage.setItem(SIGN_OUT, newId());
  location.reload();
}
