/** Turns a run's responses into the chunks of its answer. */
import type { Event } from "../gen/threadkeep/v1/events_pb.js";
import { eventToAgUi } from "../json.js";
import { readAnswer } from "./reading.js";
import { type Fields, PASSING } from "./stored.js";
import type { Teller } from "./teller.js";
import type { Transcript } from "./transcript.js";

const DELTAS = new Set(["TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_ARGS"]);

export function answerIn(transcript: Transcript) {
  return readAnswer(transcript.turn.answer, transcript.open, transcript.questions);
}

/** Yields the chunks for each response. Tokens that arrive together make one chunk. */
export async function* chunksOf(
  responses: AsyncIterable<{ events: Event[] }>,
  transcript: Transcript,
  teller: Teller,
): AsyncGenerator<Fields[]> {
  let finish: Fields | undefined;
  for await (const response of responses) {
    const chunks: Fields[] = [];
    const catchUp = () => {
      const answer = answerIn(transcript);
      if (answer) chunks.push(...teller.tell(answer));
    };
    const events: Fields[] = response.events.map(eventToAgUi);
    for (const [at, event] of events.entries()) {
      transcript.apply(event);
      if (isWorthTelling(event, events[at + 1])) catchUp();
      if (event.type === "CUSTOM" && event.name === PASSING) {
        if (event.value.type === "finish") finish = event.value;
        else chunks.push(event.value);
      } else if (event.type === "CUSTOM") {
        chunks.push({ type: `data-${event.name}`, data: event.value, transient: true });
      } else if (event.type === "RUN_ERROR") {
        chunks.push({ type: "error", errorText: event.message });
      } else if (event.type === "RUN_FINISHED" && !event.metadata?.threadkeep?.divider) {
        // Without that reason, `sendAutomaticallyWhen` could send a stopped answer on.
        const stopped = { type: "finish", finishReason: "interrupted" };
        chunks.push(event.outcome?.type === "cancelled" ? stopped : (finish ?? { type: "finish" }));
      }
    }
    if (chunks.length) yield chunks;
  }
}

function isWorthTelling(event: Fields, next?: Fields): boolean {
  if (DELTAS.has(event.type)) return !DELTAS.has(next?.type);
  // What a snapshot has in mid-answer looks finished until the events that open it again.
  const opens = event.type === "MESSAGES_SNAPSHOT" || event.type === "STATE_SNAPSHOT";
  return !(next && (opens || event.type.endsWith("_START") || event.type.endsWith("_STARTED")));
}
