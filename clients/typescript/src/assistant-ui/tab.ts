/** What a tab remembers through a page load. Without storage, as on a server, that is nothing. */

export function recall(key: string): string | undefined {
  try {
    return sessionStorage.getItem(`threadkeep:${key}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(key: string, value: string): void {
  try {
    sessionStorage.setItem(`threadkeep:${key}`, value);
  } catch {
    // Storage is blocked or full, which matters only after a page load.
  }
}
