/** The run that is streaming. The official AG-UI client folds its events into messages. */
import {
  type AbstractAgent,
  type AGUIEvent,
  defaultApplyEvents,
  type Message,
  type RunAgentInput,
} from "@ag-ui/client";
import { create } from "@bufbuild/protobuf";
import { Subject } from "rxjs";
import { RunSchema, RunStatus } from "../index.js";
import { type Entry, keyOf } from "./history.js";

export class LiveRun {
  #messages: Message[] = [];
  readonly #events = new Subject<AGUIEvent>();
  readonly #unlisted;

  constructor(runId: string, onChange: () => void) {
    this.#unlisted = create(RunSchema, { runId, status: RunStatus.LIVE });
    // With no subscribers, the fold reads only the messages and state to start from.
    const start = { messages: [], state: {} } as unknown as RunAgentInput & AbstractAgent;
    defaultApplyEvents(start, this.#events, start, [], undefined, { coalesce: true }).subscribe(
      ({ messages }) => {
        this.#messages = messages ?? this.#messages;
        onChange();
      },
    );
  }

  apply(event: AGUIEvent): void {
    this.#events.next(event);
  }

  /** The stored entries, with this run as it stands now. */
  after(stored: Entry[]): Entry[] {
    const { runId } = this.#unlisted;
    const run = stored.findLast((entry) => entry.run.runId === runId)?.run ?? this.#unlisted;
    if (run.status !== RunStatus.LIVE) return stored; // The list is ahead of the stream.

    const earlier = stored.filter((entry) => entry.run.runId !== runId);
    // A snapshot brings messages of earlier runs too.
    const known = new Set(earlier.map(({ run, message }) => !run.rolledBack && message?.id));
    const own = this.#messages.filter(({ id }) => !known.has(id));
    return [...earlier, ...own.map((message) => ({ key: keyOf(run, message.id), run, message }))];
  }
}
