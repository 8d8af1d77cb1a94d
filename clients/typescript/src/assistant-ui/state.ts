/** The state that the page shares with the agent. The official AG-UI client applies its patches. */
import { type AbstractAgent, defaultApplyEvents, type RunAgentInput } from "@ag-ui/client";
import { type AGUIEvent, EventType } from "@ag-ui/core";
import { Subject } from "rxjs";

export class SharedState {
  /** What the page has set, and the server does not have yet. */
  unsent: unknown;
  #stored: unknown;
  readonly #events = new Subject<AGUIEvent>();

  constructor(onChange: () => void) {
    const start = { messages: [], state: {} } as unknown as RunAgentInput & AbstractAgent;
    defaultApplyEvents(start, this.#events, start, []).subscribe(({ state }) => {
      this.#stored = state ?? this.#stored;
      onChange();
    });
  }

  get value(): unknown {
    return this.unsent ?? this.#stored;
  }

  /** The server has taken this from the page. */
  acknowledge(sent: unknown): void {
    if (sent === this.unsent) this.unsent = undefined;
  }

  replace(snapshot: unknown): void {
    this.#events.next({ type: EventType.STATE_SNAPSHOT, snapshot });
  }

  take(event: AGUIEvent): void {
    if (event.type === EventType.STATE_SNAPSHOT || event.type === EventType.STATE_DELTA) {
      this.#events.next(event);
    }
  }
}
