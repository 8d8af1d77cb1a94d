/** What a run that has ended waits to be told, and how to tell it. */
import { type AGUIEvent, type CustomEvent, EventType, type Interrupt } from "@ag-ui/core";
import { parsed } from "./parsed.js";

export interface Question extends Interrupt {
  /** LangGraph can ask through an event of its own, and then takes the answer its own way. */
  isCommand?: boolean;
  /** The run that asked. A later one may ask something else under the same id. */
  runId: string;
  /** How many actions LangChain's middleware asks about, each of which takes a decision. */
  actions?: number;
}

export type Answer = { status: "resolved"; payload: unknown } | { status: "cancelled" };

export function questionsAt(ending: AGUIEvent, asked: CustomEvent[]): Question[] {
  if (ending.type !== EventType.RUN_FINISHED || ending.outcome?.type === "cancelled") return [];
  const { runId } = ending;
  if (ending.outcome?.type === "interrupt") {
    return ending.outcome.interrupts.map((each) => ({
      ...each,
      runId,
      actions: actionsIn(each.metadata?.langgraph?.raw),
    }));
  }
  return asked.slice(0, 1).map(({ value }) => {
    const said = typeof value === "string" ? (parsed(value) ?? value) : value;
    const message = [said?.message, said].find((each) => typeof each === "string");
    return {
      id: runId,
      runId,
      actions: actionsIn(said),
      reason: "on_interrupt",
      message: message ?? JSON.stringify(said),
      isCommand: true,
    };
  });
}

function actionsIn(question?: { action_requests?: unknown[]; actionRequests?: unknown[] }) {
  return (question?.action_requests ?? question?.actionRequests)?.length;
}

/** The payload of a yes or a no, unless the question asks for more than that. */
export function verdict({ responseSchema: schema, actions }: Question, approved: boolean): unknown {
  const decision = { type: approved ? "approve" : "reject" };
  if (actions && !schema) return { decisions: Array.from({ length: actions }, () => decision) };
  if (schema?.type === "boolean") return approved;
  const asksForMore = schema?.required?.some?.((name: string) => name !== "approved");
  return !schema || (schema.properties?.approved && !asksForMore) ? { approved } : undefined;
}

/** The run input that gives these answers. The server takes those to all open questions at once. */
export function answering(answers: [Question, Answer][]) {
  const json = (each: Answer) => ("payload" in each ? JSON.stringify(each.payload) : undefined);
  const [[{ isCommand, runId: parentRunId }, first]] = answers;
  if (isCommand) {
    const resume = "payload" in first ? first.payload : { approved: false };
    const forwardedPropsJson = JSON.stringify({ command: { resume } });
    return { forwardedPropsJson, parentRunId };
  }
  const resume = answers.map(([{ id }, each]) => ({
    interruptId: id,
    status: each.status,
    payloadJson: json(each),
  }));
  return { resume, parentRunId };
}
