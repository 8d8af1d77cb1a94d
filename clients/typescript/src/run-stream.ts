import { RunError } from "./errors.js";
import type { Event } from "./gen/threadkeep/v1/events_pb.js";
import type { GetRunResponse, RunResponse } from "./gen/threadkeep/v1/run_service_pb.js";
import { RunStatus } from "./gen/threadkeep/v1/threads_pb.js";

/** A run that goes on whether or not you read it. Iterate its events, or use `text` or `wait`. */
export class RunStream {
  constructor(
    readonly runId: string,
    private readonly first: RunResponse,
    private readonly rest: AsyncGenerator<RunResponse>,
    private readonly ending: (runId: string) => Promise<GetRunResponse>,
    private readonly onRestart?: () => void,
  ) {}

  /** If the run fails, this throws a `RunError` after the last event. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Event> {
    let last: Event | undefined;
    for await (const { fresh, events } of this.responses()) {
      if (fresh && last) this.onRestart?.();
      for (last of events) yield last;
    }
    if (last?.kind.case === "runError") {
      throw new RunError(last.kind.value.message, last.kind.value.code ?? "");
    }
  }

  /** Yields the answer's text as it comes, with no repeat. Throws a `RunError` if it fails. */
  async *text(): AsyncGenerator<string> {
    const speakers = new Set<string>();
    let told = "";
    let last = "";
    for await (const { fresh, events } of this.responses()) {
      // What follows may not fit on. The stored answer says what does.
      if (fresh) break;
      for (const { kind, subagentRunId } of events) {
        if (kind.case === "textMessageStart" && !subagentRunId) {
          if ((kind.value.role ?? "assistant") === "assistant") speakers.add(kind.value.messageId);
        } else if (kind.case === "textMessageContent" && speakers.has(kind.value.messageId)) {
          const { messageId, delta } = kind.value;
          if (!delta) continue;
          const more = last && last !== messageId ? `\n\n${delta}` : delta;
          [told, last] = [told + more, messageId];
          yield more;
        }
      }
    }
    const result = await this.wait();
    if (result.text.startsWith(told) && result.text !== told) yield result.text.slice(told.length);
    throwIfFailed(result);
  }

  /** Waits for the ending, whatever it is, and stops reading the stream. */
  async wait(): Promise<GetRunResponse> {
    await this.close();
    return this.ending(this.runId);
  }

  /** Stops reading. The run goes on. */
  async close(): Promise<void> {
    await this.rest.return(undefined);
  }

  private async *responses(): AsyncGenerator<RunResponse> {
    try {
      yield this.first;
      yield* this.rest;
    } finally {
      await this.close();
    }
  }
}

export function throwIfFailed(result: GetRunResponse): void {
  if (result.run?.status === RunStatus.FAILED) {
    throw new RunError(result.run.errorMessage, result.run.errorCode, result);
  }
}
