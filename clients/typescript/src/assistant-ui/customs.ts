/**
 * The agent's `CUSTOM` events, which assistant-ui shows as data parts. They are no messages, so
 * history lacks them, and each is kept here as an activity after the message that it followed.
 */
import { type AGUIEvent, EventType, type Message } from "@ag-ui/core";
import type { Entry } from "../conversation/index.js";

const PREFIX = "threadkeep.custom:";
const PART_PREFIX = `agui-activity/${PREFIX}`;

interface Custom {
  afterId?: string;
  message: Message;
}

export class Customs {
  readonly #byRun = new Map<string, Custom[]>();
  #runId = "";
  #current: Custom[] = [];
  #lastId?: string;

  take(event: AGUIEvent): void {
    if (event.type === EventType.RUN_STARTED) {
      [this.#runId, this.#current, this.#lastId] = [event.runId, [], undefined];
    } else if (event.type === EventType.TOOL_CALL_START) {
      this.#lastId = event.parentMessageId ?? event.toolCallId;
    } else if (
      event.type === EventType.TEXT_MESSAGE_START ||
      event.type === EventType.REASONING_MESSAGE_START
    ) {
      this.#lastId = event.messageId;
    } else if (event.type === EventType.CUSTOM && !event.name.startsWith("threadkeep.")) {
      const id = `${PREFIX}${this.#current.length}`;
      const activityType = PREFIX + event.name;
      const message: Message = { id, role: "activity", activityType, content: event.value };
      this.#current.push({ afterId: this.#lastId, message });
      // Only now, since a snapshot starts a run that has ended again, without these.
      this.#byRun.set(this.#runId, this.#current);
    }
  }

  among(entries: Entry[]): Entry[] {
    if (!this.#byRun.size) return entries;
    return [...Map.groupBy(entries, ({ run }) => run.runId)].flatMap(([runId, own]) => {
      const { run } = own[0];
      const asked = own.findLastIndex(({ message }) => message?.role === "user");
      // From the last, so that those after one message end up in their order.
      for (const { afterId, message } of this.#byRun.get(runId)?.toReversed() ?? []) {
        const at = afterId ? own.findIndex((each) => each.message?.id === afterId) : -1;
        own.splice(Math.max(at, asked) + 1, 0, { key: message.id, run, message });
      }
      return own;
    });
  }
}

/** The name of a data part, which for one of these is its event's. */
export function nameOf(part: { name: string }): string {
  return part.name.startsWith(PART_PREFIX) ? part.name.slice(PART_PREFIX.length) : part.name;
}
