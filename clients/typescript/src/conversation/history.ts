/** The stored part of a conversation: its newest pages, with the messages of every branch. */
import type { Message } from "@ag-ui/core";
import {
  type ListedMessage,
  type ListMessagesResponse,
  MessageSchema,
  type Run,
  type Message as StoredMessage,
  type Threadkeep,
  toAgUi,
} from "../index.js";

/** Names a thread in a request. Where the app or the user is left out, the server decides. */
export interface Target {
  threadId: string;
  app?: string;
  userId?: string;
}

/** One message of a run or, with none, the place where the run ends. */
export interface Entry {
  key: string;
  run: Run;
  message?: Message;
  stored?: StoredMessage;
  /** The message's author, time and vote, once its run has been listed. */
  listed?: ListedMessage;
  /** Whether the message was too large for a page, and has only its id and role. */
  isTruncated?: boolean;
}

const PAGE_SIZE = 60;
const LARGEST_PAGE = 1000;
const CATCH_UP_SIZE = 10;

export class History {
  entries: Entry[] = [];
  #olderToken = "";
  #large = new Map<string, StoredMessage>();
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly keep: Threadkeep,
    private readonly target: Target,
    private readonly isWhole: boolean,
  ) {}

  get hasOlder(): boolean {
    return this.#olderToken !== "";
  }

  /** Lists all that is held anew, since a move of the head can change what any of it means. */
  reload(signal: AbortSignal): Promise<void> {
    return this.#inTurn(signal, async () => {
      if (this.isWhole) return this.#list("", LARGEST_PAGE, () => false, signal);
      const oldest = this.entries.at(0);
      const isEnough = (listed: Entry[]) => !oldest || listed.some(({ key }) => key === oldest.key);
      const size = Math.min(Math.max(this.entries.length, PAGE_SIZE), LARGEST_PAGE);
      return this.#list("", size, isEnough, signal);
    });
  }

  /** Lists the newest turns, back to where they meet what is held. */
  catchUp(signal: AbortSignal): Promise<void> {
    return this.#inTurn(signal, async () => {
      const held = this.entries;
      const meeting = (listed: Entry[]) => held.findLastIndex(({ key }) => key === listed[0]?.key);
      const newest = await this.#list("", CATCH_UP_SIZE, (listed) => meeting(listed) >= 0, signal);
      if (!newest.token) return newest;
      const entries = [...held.slice(0, meeting(newest.entries)), ...newest.entries];
      return { entries, token: this.#olderToken };
    });
  }

  loadOlder(signal: AbortSignal): Promise<void> {
    return this.#inTurn(signal, async () => {
      if (!this.hasOlder) return { entries: this.entries, token: "" };
      const older = await this.#list(this.#olderToken, PAGE_SIZE, () => true, signal);
      return { ...older, entries: joined(older.entries, this.entries) };
    });
  }

  /** Each change starts from the result of the one before. */
  #inTurn(signal: AbortSignal, read: () => Promise<{ entries: Entry[]; token: string }>) {
    const done = this.#turn.then(async () => {
      const { entries, token } = await read();
      [this.entries, this.#olderToken] = [await this.#completed(entries, signal), token];
    });
    this.#turn = done.catch(() => {}); // The caller has the error.
    return done;
  }

  async #list(
    token: string,
    pageSize: number,
    isEnough: (listed: Entry[]) => boolean,
    signal: AbortSignal,
  ) {
    let entries: Entry[] = [];
    do {
      const request = { ...this.target, pageSize, pageToken: token };
      const page = await this.keep.history.listMessages(request, { signal });
      [entries, token] = [joined(entriesOf(page), entries), page.nextPageToken];
    } while (token && !isEnough(entries));
    return { entries, token };
  }

  /** A message that no page can hold, such as one with a photo, comes whole in a snapshot. */
  async #completed(entries: Entry[], signal: AbortSignal): Promise<Entry[]> {
    const completed = [...entries];
    for (const [at, { key, run, message, isTruncated }] of entries.entries()) {
      if (!message || !isTruncated) continue;
      if (!this.#large.has(key) && !run.rolledBack) {
        const opensLaterTurn = (later: Entry) =>
          later.run.runId !== run.runId && !later.run.rolledBack && later.message?.role === "user";
        const before = entries.slice(at).find(opensLaterTurn)?.message?.id;
        const whole = await this.#findInTurn(message.id, before, signal);
        if (whole) this.#large.set(key, whole);
      }
      const whole = this.#large.get(key);
      if (whole) completed[at] = { ...entries[at], ...entryOf(run, whole) };
    }
    return completed;
  }

  async #findInTurn(id: string, before: string | undefined, signal: AbortSignal) {
    const request = { ...this.target, before, limit: 1, follow: false };
    for await (const { events } of this.keep.snapshot(request, { signal })) {
      for (const { kind } of events) {
        const carrier = kind.case === "runStarted" ? kind.value.input : kind.value;
        const found = carrier && "messages" in carrier && carrier.messages.find((m) => m.id === id);
        if (found) return found;
      }
    }
  }
}

export function keyOf(run: Run, messageId = ""): string {
  return JSON.stringify([run.runId, messageId]);
}

function entriesOf({ runs, messages }: ListMessagesResponse): Entry[] {
  const byRun = Map.groupBy(messages, ({ runId }) => runId);
  return runs.flatMap((run) => [
    ...(byRun.get(run.runId) ?? []).flatMap((listed) =>
      listed.message ? [{ ...entryOf(run, listed.message, listed.truncated), listed }] : [],
    ),
    { key: keyOf(run), run },
  ]);
}

function entryOf(run: Run, stored: StoredMessage, isTruncated = false): Entry {
  const message = toAgUi(MessageSchema, stored) as Message;
  return { key: keyOf(run, stored.id), run, message, stored, isTruncated };
}

/** A large run can span two pages, and ends only in the newer. */
function joined(older: Entry[], newer: Entry[]): Entry[] {
  const isSplit = older.at(-1)?.run.runId === newer.at(0)?.run.runId;
  return [...(isSplit ? older.slice(0, -1) : older), ...newer];
}
