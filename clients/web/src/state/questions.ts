/** What a run that has ended waits to be told, and how to tell it. */
import { type AGUIEvent, type CustomEvent, EventType, type Interrupt } from "@ag-ui/core";
import { startRun } from "./commands";
import type { Target } from "./history";
import { parsed } from "./json";

export interface Question extends Interrupt {
  /** LangGraph can ask through an event of its own, and then takes the answer its own way. */
  isCommand?: boolean;
}

export type Answer = { status: "resolved"; payload: unknown } | { status: "cancelled" };

export function questionsAt(ending: AGUIEvent, asked: CustomEvent[]): Question[] {
  if (ending.type !== EventType.RUN_FINISHED || ending.outcome?.type === "cancelled") return [];
  if (ending.outcome?.type === "interrupt") return ending.outcome.interrupts;
  return asked.slice(0, 1).map(({ value }) => {
    const said = typeof value === "string" ? (parsed(value) ?? value) : value;
    const message = [said?.message, said].find((each) => typeof each === "string");
    const id = ending.runId;
    return {
      id,
      reason: "on_interrupt",
      message: message ?? JSON.stringify(said),
      isCommand: true,
    };
  });
}

/** The payload of a yes or a no, unless the question asks for more than that. */
export function verdict({ responseSchema: schema }: Question, approved: boolean): unknown {
  if (schema?.type === "boolean") return approved;
  const asksForMore = schema?.required?.some?.((name: string) => name !== "approved");
  return !schema || (schema.properties?.approved && !asksForMore) ? { approved } : undefined;
}

/** The server takes the answers to all open questions at once. */
export function answer(target: Target, answers: [Question, Answer][]): Promise<void> {
  const json = (each: Answer) => ("payload" in each ? JSON.stringify(each.payload) : undefined);
  const [[{ isCommand }, first]] = answers;
  if (isCommand) {
    const resume = "payload" in first ? first.payload : { approved: false };
    return startRun(target, { forwardedPropsJson: JSON.stringify({ command: { resume } }) });
  }
  const resume = answers.map(([{ id }, each]) => ({
    interruptId: id,
    status: each.status,
    payloadJson: json(each),
  }));
  return startRun(target, { resume });
}
