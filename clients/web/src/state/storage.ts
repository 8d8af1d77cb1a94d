/** What the browser keeps for this user, and how its tabs hear of one another. */
import * as idb from "idb-keyval";
import { caller } from "./server";

const database = idb.createStore("threadkeep", "kept");
const tabs = new BroadcastChannel("threadkeep");

type Topic = "outbox" | "threads" | "drafts";

/** Keeps one user's drafts and unsent messages from the next one in the same browser. */
function scope(): string {
  const { app, userId } = caller;
  const names = [app === "default" ? "" : app, userId === "anonymous" ? "" : userId];
  return JSON.stringify([location.pathname, ...names]);
}

export function load<T>(name: string): Promise<T | undefined> {
  return idb.get([scope(), name], database);
}

/** Text or a list. An empty one leaves nothing behind. */
export function save(name: string, value: { length: number }): Promise<void> {
  return value.length
    ? idb.set([scope(), name], value, database)
    : idb.del([scope(), name], database);
}

/** Reads and writes in one transaction, so that two tabs never undo each other's change. */
export function change<T>(name: string, edit: (list: T[]) => T[]): Promise<void> {
  return idb.update<T[]>([scope(), name], (list) => edit(list ?? []), database);
}

export function tellOtherTabs(topic: Topic): void {
  tabs.postMessage(topic + scope());
}

export function whenToldOf(topic: Topic, listener: () => void): void {
  tabs.addEventListener("message", ({ data }) => data === topic + scope() && listener());
}
